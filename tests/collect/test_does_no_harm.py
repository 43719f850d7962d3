"""Whatever goes wrong with us, the script trains, handles its signals and exits as it would alone."""

import functools
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.collect.support import DOCTOR, ENVIRONMENT, TIMEOUT_S, doctor
from tfdata_doctor.collect.background import Background
from tfdata_doctor.failures import only_warn


class Preempted(Exception):
    pass


def plain(number, frame):
    del number, frame
    raise Preempted


def only_once(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise Preempted


def with_a_reason(reason, number, frame):
    raise Preempted(reason)


@pytest.fixture(params=[plain, only_once, functools.partial(with_a_reason, "spot instance")])
def handler(request):
    before = signal.signal(signal.SIGTERM, request.param)
    yield
    signal.signal(signal.SIGTERM, before)


def test_a_handlers_exception_passes_our_guard_and_our_own_does_not(handler, capsys):
    with only_warn("No harm done"):
        raise ValueError("ours")
    with pytest.raises(Preempted), only_warn("Harm done"):
        signal.raise_signal(signal.SIGTERM)
    assert capsys.readouterr().err == "tfdata-doctor: warning: No harm done: ValueError: ours\n"


def test_a_handlers_exception_reaches_a_step_that_waits_for_us(handler):
    failures = []
    thread = Background("test", failures.append)
    with pytest.raises(Preempted):
        thread.call(lambda: os.kill(os.getpid(), signal.SIGTERM))
    thread.close()
    assert failures == []


@pytest.mark.tensorflow
@pytest.mark.parametrize("broken", ["closed pipe", "full disk"])
def test_output_that_fails_reaches_no_entry_point(tmp_path, broken):
    if broken == "closed pipe":
        reader, output = os.pipe()
        os.close(reader)
        command = [*DOCTOR, "run", "--warmup", "0", "--steps", "10", "--logdir", "by_run", "train.py"]
        train = "for _ in dataset: time.sleep(0.001)"
    else:
        output = os.open("/dev/full", os.O_WRONLY)
        command = [sys.executable, "train.py"]
        train = """
            with tfdata_doctor.profile("by_block"): list(dataset)
            model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
            model.compile("sgd", "mse")
            callback = tfdata_doctor.KerasCallback("by_callback")
            model.fit(dataset, shuffle=False, verbose=0, callbacks=[callback])
        """
    (tmp_path / "train.py").write_text(
        "import signal, time, tensorflow as tf, tfdata_doctor\n"
        "signal.signal(signal.SIGPIPE, signal.SIG_DFL)\n"
        "dataset = tf.data.Dataset.from_tensors((tf.ones([1, 1]), tf.ones([1, 1]))).repeat(30)\n"
        f"{textwrap.dedent(train)}\n"
        "open('trained', 'w').close()\n"
    )
    environment = {name: value for name, value in ENVIRONMENT.items() if name != "PYTHONUNBUFFERED"}
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, stdout=output, stderr=subprocess.PIPE, timeout=TIMEOUT_S
    )
    os.close(output)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "trained").exists()
    assert all(list(logdir.rglob("*.html")) for logdir in tmp_path.glob("by_*"))


@pytest.mark.tensorflow
def test_a_recording_has_no_folder_for_a_killed_process_to_leave(tmp_path, monkeypatch, slow_dataset):
    import tempfile

    import tfdata_doctor

    dataset = slow_dataset(12)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    with tfdata_doctor.profile(tmp_path / "logs") as capture:
        seen = [path for _ in dataset for path in (tmp_path / "tmp").iterdir()]
    assert capture.diagnosis.pipelines
    assert seen == []


SPAWNS = """
import multiprocessing

class Loader:
    def load(self, number):
        return __name__, number

if __name__ == "__main__":
    import tensorflow as tf
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for number in tf.data.Dataset.range(3).as_numpy_iterator():
            print(*pool.apply(Loader().load, [number]))
"""


@pytest.mark.tensorflow
def test_a_spawned_worker_imports_the_script_and_is_not_watched(tmp_path):
    (tmp_path / "train.py").write_text(SPAWNS)
    done = doctor("run", "--no-attach", "train.py", cwd=tmp_path)
    assert done.stdout.startswith("__mp_main__ 0\n__mp_main__ 1\n__mp_main__ 2\n"), done.stderr
    assert len(list(tmp_path.rglob("*ledger.json"))) == 1


@pytest.mark.tensorflow
def test_looking_for_datasets_survives_a_garbage_collection_that_is_due():
    """Python crashes if one starts while it looks for referrers, as it can at any new tensor."""
    script = """\
import gc, tensorflow as tf
from tfdata_doctor.calls.recording.recovery import live_datasets
from tfdata_doctor.collect.stopping import release_iterators
ds = tf.data.Dataset.range(3)
for look in (live_datasets, release_iterators):
    gc.disable()
    tensors = [tf.constant(n) for n in range(2000)]
    gc.set_threshold(gc.get_count()[0] + 500)
    gc.enable()
    look()
print(ds in live_datasets(), gc.isenabled())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True True\n"


PARSES = """
import ast, gc, threading, time
import tensorflow as tf

def parse():
    for _ in range(50):
        done.append(ast.literal_eval("{'shape': ((((3, 4096),),),), 'descr': [[['<f8']]]}"))

done, usual = [], gc.get_threshold()
threads = [threading.Thread(target=parse) for _ in range(2)]
gc.callbacks.append(lambda *_: time.sleep(1e-4))
gc.set_threshold(5, 10**6)
[thread.start() for thread in threads], [thread.join() for thread in threads]
gc.set_threshold(*usual), gc.callbacks.pop()
print(len(done), sum(1 for _ in tf.data.Dataset.range(3)))
"""


@pytest.mark.tensorflow
def test_threads_that_parse_survive_the_garbage_collections_that_we_bring_on(tmp_path):
    """`np.load` parses its file's header."""
    (tmp_path / "train.py").write_text(PARSES)
    done = doctor("run", "--no-attach", "train.py", cwd=tmp_path)
    assert done.stdout.startswith("100 3\n"), done.stderr


@pytest.mark.parametrize("look", ["meter._sample()", "place_of(thread.ident)"], ids=["hot line", "pause"])
def test_looking_at_a_thread_survives_a_garbage_collection_during_which_it_ends(look):
    """Python 3.11 may collect while it makes another thread's frame, and then reads that thread's stack."""
    script = f"""\
import gc, threading, time
from tfdata_doctor.collect.accounting.places import place_of
from tfdata_doctor.collect.python_use import PythonMeter

class Garbage:
    def __init__(self, done, thread):
        self.cycle, self.done, self.thread = self, done, thread
    def __del__(self):
        self.done.set()
        self.thread.join()
        time.sleep(0.002)

def nested(depth, waiting, done):
    return nested(depth - 1, waiting, done) if depth else (waiting.set(), done.wait())

meter = PythonMeter()
for due in range(1, 40):
    waiting, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=meter.timed, args=("", nested, 30, waiting, done))
    thread.start()
    waiting.wait()
    gc.collect()
    Garbage(done, thread)
    gc.set_threshold(gc.get_count()[0] + due)
    {look}
    gc.set_threshold(700)
    gc.collect()
print(gc.isenabled())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "True\n"
