"""A function that takes fixed frames from a video is run once for each video."""

import time

import numpy as np
import pytest

from tests.edits.scripts import Script
from tests.edits.test_file_reads import TAIL, places
from tfdata_doctor.edits.video_reads import video_reads
from tfdata_doctor.rules.patcher import Patcher
from tfdata_doctor.rules.read_cache import CacheReads

pytestmark = pytest.mark.tensorflow
pytest.importorskip("tensorflow")
cv2 = pytest.importorskip("cv2")

HEAD = "import random\nimport cv2\nimport numpy as np\nimport tensorflow as tf\nSIZE = (8, 8)\nSEEN = []\n"
TO_THE_END = """\
def f(path, most=4):
    frames = []
    video = cv2.VideoCapture(path)
    try:
        while len(frames) < most:
            found, frame = video.read()
            if not found:
                break
            frames.append(cv2.resize(frame, SIZE)[:, :, ::-1])
    finally:
        video.release()
    return np.array(frames)
"""
BY_SEEKING = """\
class Clips:
    def __init__(self):
        self.count, self.scale = 3, 255
        self.size = SIZE

    def clip(self, name):
        '''Evenly spaced.'''
        name = str(name)
        video = cv2.VideoCapture(name)
        if not video.isOpened():
            raise OSError(f"Cannot open {name}")
        height, width = self.size
        clip = np.zeros((self.count, height, width, 3))
        last = int(video.get(cv2.CAP_PROP_FRAME_COUNT)) - 1
        for place, number in enumerate(np.linspace(0, last, self.count).astype(int)):
            video.set(cv2.CAP_PROP_POS_FRAMES, number)
            found, frame = video.read()
            if found:
                clip[place] = cv2.resize(frame, self.size)
        clip /= self.scale
        return clip


f = Clips().clip
"""
KEPT = "frames.append(cv2.resize(frame, SIZE)[:, :, ::-1])"
UNFIT = {
    "a draw": TO_THE_END.replace(KEPT, "frames.append(frame * random.random())"),
    "a draw of NumPy's": TO_THE_END.replace(KEPT, "frames.append(frame + np.random.rand())"),
    "a function of the user's": TO_THE_END.replace(KEPT, "frames.append(augment(frame))"),
    "one that a builtin calls": TO_THE_END.replace("np.array(frames)", "max(frames, key=score)"),
    "a method of the user's": BY_SEEKING.replace("cv2.resize(", "self.resize("),
    "a list outside": TO_THE_END.replace(KEPT, "SEEN.append(frame)"),
    "that list by another name": TO_THE_END.replace("    try:", "    frames = SEEN\n    try:"),
    "an attribute that it sets": BY_SEEKING.replace("clip /= self.scale", "self.count += 1"),
    "a parameter that it changes": TO_THE_END.replace(KEPT, "most -= 1"),
    "the open video": TO_THE_END.replace("np.array(frames)", "video"),
    "a generator": TO_THE_END.replace(KEPT, "yield frame"),
    "a setting that may be missing": BY_SEEKING.replace("frame, self.size", "frame, self.other"),
    "a setting that it draws": TO_THE_END.replace("4):", "4):\n    most = random.randrange(9)"),
    "a setting that its caller draws": TO_THE_END + "def g(path):\n    return f(path, random.randrange(9))\n",
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    paths = [str(tmp_path_factory.mktemp("videos") / "clip.avi") for _ in range(2)]
    for seed, path in enumerate(paths):
        writer = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"MJPG"), 10, (16, 16))
        for frame in np.random.default_rng(seed).integers(0, 255, (6, 16, 16, 3), np.uint8):
            writer.write(frame)
        writer.release()
    time.sleep(1)  # A file that has just been written is not kept.
    return paths


def patched(folder, lines):
    script = Script(folder, HEAD + lines + TAIL)
    fix = CacheReads(script.stage("from_generator"), tuple(places(script)), 1e9)
    return script.variables["f"], script.apply(fix)["f"]


@pytest.mark.parametrize("lines", [TO_THE_END, BY_SEEKING], ids=["to the end", "by seeking"])
def test_each_video_is_decoded_once_and_gives_what_it_did(tmp_path, monkeypatch, videos, lines):
    before, after = patched(tmp_path, lines)
    expected, opened, original = [before(path) for path in videos], [], cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda path: opened.append(path) or original(path))
    for path, one in 3 * [*zip(videos, expected, strict=True)]:
        np.testing.assert_array_equal(got := after(path), one)
        got[:] = 0  # The caller may change its copy.
    assert opened == videos
    assert all(one.any() for one in expected)


def test_a_setting_that_changes_gives_other_frames(tmp_path, videos):
    _, after = patched(tmp_path, TO_THE_END)
    assert [len(after(videos[0], most)) for most in (2, 5, 2)] == [2, 5, 2]


@pytest.mark.parametrize("reason", UNFIT)
def test_a_function_that_does_more_is_left_alone(tmp_path, reason):
    script = Script(tmp_path, HEAD + UNFIT[reason] + TAIL)
    assert not [*video_reads(Patcher(script.root, script.context, None).project, places(script))]
