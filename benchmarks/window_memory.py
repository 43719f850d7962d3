"""How much memory does `run` add to a job that decodes large images?

python -m benchmarks.window_memory

Exits with 1 if the job's peak is over 1.5 times what it is without `run`.
"""

import sys

from benchmarks.teardowns import COMMANDS, figure_of

MOST = 1.5
SCRIPT = """
import resource, time
import tensorflow as tf

def thumbnail(data):
    return tf.image.resize(tf.cast(tf.io.decode_jpeg(data), tf.float32) / 255, (64, 64))

photo = tf.io.encode_jpeg(tf.zeros((800, 600, 3), tf.uint8))
dataset = tf.data.Dataset.from_tensors(photo).repeat().map(thumbnail, tf.data.AUTOTUNE).batch(16)
end = time.perf_counter() + 8
for _ in dataset:
    time.sleep(0.005)
    if time.perf_counter() > end:
        break
open("figure", "w").write(str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
"""


def main() -> int:
    plain, watched = (figure_of(SCRIPT, command) for command in COMMANDS.values())
    print(f"{plain // 1024} MB, and {watched // 1024} MB under `run`: {watched / plain:.2f} times")
    return int(watched > MOST * plain)


if __name__ == "__main__":
    sys.exit(main())
