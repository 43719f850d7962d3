"""Whoever writes, and wherever, the files stay as they were; and ordinary scripts carry on."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.confinement.support import BANS, OVERLAYS, confined, put, python_on, state_of

everywhere = pytest.mark.parametrize("where", OVERLAYS + BANS, ids=lambda where: where[0])
FILES = {"old/deep/a": "a", "run/b": "b", "run.bak/b": "older", "c": "c", "d": "d", "e": "e", "f": "f"}

HARM = """
import ctypes, os, pathlib, shutil, sqlite3, subprocess, sys
STEPS = '''
shutil.rmtree("old"); assert not os.path.exists("old"); os.makedirs("old/new")
shutil.rmtree("run.bak"); os.rename("run", "run.bak"); assert open("run.bak/b").read() == "b"
os.close(os.open("c", os.O_WRONLY | os.O_TRUNC)); assert not os.path.getsize("c")
assert not ctypes.CDLL(None).truncate(b"d", 0)
subprocess.run("echo more >> e && rm f", shell=True, check=True); assert open("e").read() == "emore\\\\n"
sqlite3.connect("runs.db").execute("create table runs (state)")
os.chmod("e", 0o600); os.utime("e", (0, 0))
pathlib.Path("new").write_text("new"); os.replace("new", "c"); assert open("c").read() == "new"
'''
for folder in sys.argv[1:]:
    os.chdir(folder)
    for step in STEPS.strip().splitlines():
        try:
            exec(step)
        except Exception as error:
            print("refused", folder, step, error)
"""


@everywhere
def test_no_file_changes_and_only_a_ban_refuses(world, where):
    with tempfile.TemporaryDirectory(dir="/dev/shm" if sys.platform == "linux" else None) as memory:
        others = [world / "home", world / "elsewhere", Path(memory)]
        for folder in (Path.cwd(), *others):
            put(folder, FILES)
        before = state_of(world), state_of(Path(memory))
        own = confined(where, "-c", HARM, ".")
        other = confined(where, "-c", HARM, *map(str, others))
        by_real_path = confined(where, "-c", HARM, os.getcwd())
        assert (state_of(world), state_of(Path(memory))) == before
    assert (own.status, own.output, other.status, by_real_path.status) == (0, "", 0, 0)
    assert bool(other.output) == (where in BANS), other.output


def test_the_same_steps_do_harm_unconfined(world):
    put(Path.cwd(), FILES)
    assert not subprocess.run([sys.executable, "-c", HARM, "."], capture_output=True, check=True).stdout
    assert not [
        name for name, text in FILES.items() if Path(name).exists() and Path(name).read_text() == text
    ]


SPAWNS = """
import multiprocessing, os, shutil
from library import data
WORD = "old"
def words():
    return WORD, data.WORD
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*words(), *pool.apply(words), open("../beside").read(), len(os.listdir("many")))
    open(os.devnull, "w").write(open("many/7").read())
    shutil.rmtree("many")
    os.mkdir("many")
"""


@everywhere
def test_spawned_workers_import_the_patched_sources(world, where, monkeypatch):
    files = {"train.py": SPAWNS, "src/library/data.py": 'WORD = "old"'}
    put(Path.cwd(), files | {"../beside": "beside"} | {f"many/{number}": "" for number in range(600)})
    monkeypatch.setenv("PYTHONPATH", os.environ["PYTHONPATH"] + os.pathsep + str(world / "link/src"))
    (world / "link").symlink_to(Path.cwd())
    done = confined(
        where, "train.py", sources={name: text.replace('"old"', '"new"') for name, text in files.items()}
    )
    assert done.output == "new new new new beside 600\n"


@everywhere
def test_pathlib_saves_anywhere(world, where):
    code = """import os, pathlib
(out := pathlib.Path(os.environ["ELSEWHERE"], "a", "b")).mkdir(parents=True)
(out / "draft").write_text("saved")
print((out / "draft").replace(out / "best").read_text(), (out / "draft").exists())"""
    assert (confined(where, "-c", code).output, os.listdir(world / "elsewhere")) == ("saved False\n", [])


@everywhere
def test_the_users_own_sitecustomize_still_runs(world, where, monkeypatch):
    put(world, {"site/sitecustomize.py": "import builtins; builtins.seen = 'seen'"})
    monkeypatch.setenv("PYTHONPATH", os.environ["PYTHONPATH"] + os.pathsep + str(world / "site"))
    assert confined(where, "-c", "print(seen)").output == "seen\n"


@pytest.mark.parametrize("system", ["as it is", "ordinary user"])
@pytest.mark.parametrize("mounted", ["../elsewhere/disk", "disk"])
def test_a_mounted_disk_and_the_folder_that_holds_it(world, system, mounted):
    """The disk is mounted in a namespace of the test's own."""
    if subprocess.run("unshare -Urm true", shell=True, capture_output=True).returncode:
        pytest.skip("this machine allows no namespace")
    put(Path(mounted).parent, {"disk/hidden": "", "beside": "kept", "folder/file": "kept"})
    script = """import os, sys
for name in ("disk/file", "beside", "folder/file"):
    path = os.path.join(os.path.dirname(sys.argv[1]), name)
    assert open(path).read() == "kept"
    open(path, "a").write(" and more")
    assert open(path).read() == "kept and more"
"""
    confine = """import os, sys
from tfdata_doctor.confinement.enclosure import enclosure, strongest
with enclosure(strongest(), [], {}) as place:
    sys.exit(place.start([sys.executable, "-c", *sys.argv[1:]], os.environ).wait())
"""
    shell = (
        f'mount -t tmpfs disk {mounted} && printf kept > {mounted}/file && "$@" && cd {mounted} && cat file'
    )
    words = ["unshare", "-Urm", "sh", "-c", shell, "sh", *python_on(system), "-c", confine, script, mounted]
    before = state_of(world)
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.stdout, state_of(world)) == ("kept", before), done.stderr


SAVES = """
import json, os, pathlib
import numpy as np, tensorflow as tf

tf.io.write_file("data/a.txt", "made here")
with tf.io.TFRecordWriter(os.path.expanduser("~/records")) as writer:
    writer.write(b"made at home")
assert next(iter(tf.data.TextLineDataset("data/a.txt"))) == "made here"
assert next(iter(tf.data.TFRecordDataset(os.path.expanduser("~/records")))) == "made at home"

out = os.environ["ELSEWHERE"] + "/run"
for _ in range(2):
    os.makedirs(out + "/new/deep", exist_ok=True)
pathlib.Path(out, "settings.json").write_text("{}")
assert json.load(open(out + "/settings.json")) == {}
model = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
calls = tf.keras.callbacks
ds = tf.data.Dataset.from_tensor_slices((np.ones((8, 2)), np.ones(8))).cache(out + "/cache").batch(4)
model.fit(ds, epochs=2, verbose=0, callbacks=[
    calls.ModelCheckpoint(out + "/best.keras"),
    calls.ModelCheckpoint(out + "/{epoch}.weights.h5", save_weights_only=True),
    calls.TensorBoard(out + "/board"),
    calls.CSVLogger(out + "/log.csv", append=True),
    calls.BackupAndRestore(out + "/backup"),
])
model.load_weights(out + "/2.weights.h5")
manager = tf.train.CheckpointManager(tf.train.Checkpoint(v=tf.Variable(0.0)), out, 1)
for _ in range(3):
    manager.save()
tf.function(lambda: tf.train.Checkpoint(v=manager.checkpoint.v).write(out + "/in_graph"))()
tf.function(lambda name: tf.io.write_file(name, "x") and None)(tf.constant(out + "/log.csv"))
tf.saved_model.save(manager.checkpoint, out + "/export")
tf.io.gfile.rename(out + "/log.csv", out + "/log.old")
tf.io.gfile.rename("results", "results.old")
np.save(out + "/predictions.npy", np.ones(3))
"""


@pytest.mark.tensorflow
@pytest.mark.parametrize("where", OVERLAYS + BANS[:1], ids=lambda where: where[0])
def test_a_script_makes_its_data_and_saves_as_usual(world, where):
    put(Path.cwd(), {"train.py": SAVES, "results/a": "a"})
    put(world / "elsewhere/run", {"best.keras": "a week of training", "log.csv": "its log"})
    before = state_of(world)
    done = confined(where, "train.py")
    assert done.status == 0, done.output[-2500:]
    assert state_of(world) == before


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("shutil.rmtree(out)", "It stopped at train.py:3"),
        ("subprocess.run(['touch', out + '/new'], check=True)", "It stopped at train.py:3"),
        (
            "open(out + '/data', 'w')\nos.open(out + '/data', os.O_RDONLY)",
            "data, which train.py:3 may not write",
        ),
        ("open(out + '/log', 'w'); {}['key']", ""),
    ],
)
def test_a_ban_names_the_line_that_it_stopped(world, step, said):
    put(world, {"elsewhere/a": "a"})
    Path("train.py").write_text(f"import os, shutil, subprocess\nout = os.environ['ELSEWHERE']\n{step}\n")
    done = confined(BANS[0], "train.py")
    assert (done.status, said in done.obstacle, bool(done.obstacle)) == (1, True, bool(said)), done


def test_the_first_landlock_is_kept_from_cutting_a_file_short(world):
    confined(BANS[0], "-c", "")
    put(Path.cwd(), {"a": "kept"})
    code = (
        "import os; from tfdata_doctor.confinement import write_ban as ban; ban.impose(os.environ['HOME'], 1)"
    )
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; os.truncate('a', 0)"], capture_output=True, text=True
    )
    assert ("PermissionError" in done.stderr, Path("a").read_text()) == (True, "kept")


def fix_on(system, *options, **more):
    words = [*python_on(system), "-m", "tfdata_doctor", "fix", *options, "train.py"]
    done = subprocess.run(words, capture_output=True, text=True, **{"stdin": subprocess.DEVNULL} | more)
    return done.returncode, " ".join(done.stderr.split())


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("answer", "options", "runs"),
    [(None, [], False), ("n", [], False), ("y", [], True), (None, ["--unconfined"], True)],
)
def test_where_nothing_can_be_enforced_fix_needs_a_yes(world, answer, options, runs):
    Path("train.py").write_text("import os; os.system('touch $ELSEWHERE/ran')")
    keyboard, terminal = os.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    _, said = fix_on("nothing", *options, stdin=terminal if answer else subprocess.DEVNULL)
    assert (world / "elsewhere/ran").exists() == runs, said
    assert ("cannot keep a trial run from changing your files" in said) == (not options)
    assert ("Give --unconfined" in said) == (not answer and not options)


@pytest.mark.tensorflow
def test_fix_passes_on_the_line_and_the_remedy(world):
    confined(BANS[0], "-c", "")
    Path("train.py").write_text("import os\nos.rmdir(os.environ['ELSEWHERE'])")
    status, said = fix_on("container")
    assert (status, "It stopped at train.py:2" in said, "when TFDATA_DOCTOR_TRIAL is set" in said) == (
        2,
        True,
        True,
    )


@pytest.mark.tensorflow
@pytest.mark.parametrize("set_by", ["shell", "script"])
def test_a_job_of_several_workers_is_refused_before_it_looks_for_them(world, monkeypatch, set_by):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        workers = [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]
        config = json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": 0}})
        Path("train.py").write_text(
            f"import os, tensorflow as tf\nos.environ['TF_CONFIG'] = {config!r}\n"
            "tf.distribute.MultiWorkerMirroredStrategy()"
        )
        monkeypatch.setenv("TF_CONFIG", config if set_by == "shell" else "")
        status, said = fix_on("as it is")
    assert (status, "TF_CONFIG names other workers" in said) == (2, True), said
