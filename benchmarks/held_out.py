"""Faults that the model was not developed on. Fit nothing to these: they say how well it generalizes."""

import tensorflow as tf

from benchmarks.faults import jpegs, remote
from benchmarks.kit import AUTOTUNE, Dataset, as_written, decode, files, label, waits, with_threads
from benchmarks.trials import trial_list

TRIALS, trial = trial_list(held_out=True)


def lines():
    return tf.data.TextLineDataset("data/text.txt")


def tokens(line):
    words = tf.strings.split(tf.strings.regex_replace(tf.strings.upper(line), r"(\d)(\d)", r"\2\1"))
    return tf.strings.to_hash_bucket_fast(words, 1000)


@trial("parallelize-map")
def png_with_a_random_crop():
    ds = Dataset.from_tensor_slices(files("data/png")).repeat()
    ds = ds.map(lambda path: tf.image.random_crop(tf.io.decode_png(tf.io.read_file(path), 3), [64, 64, 3]))
    return ds.shuffle(8).batch(4).prefetch(AUTOTUNE)


@trial("parallelize-map", step_s=0.003)
def text_with_word_dropout():
    ds = lines().repeat().map(lambda line: tf.random.shuffle(tokens(line))[:100])
    return ds.padded_batch(32).prefetch(AUTOTUNE)


@trial("parallelize-map", step_s=0.01, steps=12)
def lookup_in_one_branch():
    slow = Dataset.range(10**6).map(waits(0.005))
    return with_threads(Dataset.zip((slow, jpegs().repeat().map(label))).batch(6).prefetch(2), 6)


@trial("parallelize-reads", steps=12)
def decoding_caps_the_readers():
    ds = tf.data.TFRecordDataset(files("remote/shard"), buffer_size=1 << 16)
    return ds.repeat().map(decode, AUTOTUNE).batch(16).prefetch(AUTOTUNE)


@trial("add-prefetch", step_s=0.02, steps=12)
def prefetch_before_the_batch():
    return as_written(remote("shard").repeat().prefetch(1).batch(8))


@trial("cache", step_s=0.004, warmup=8)
def tokenizing_every_epoch():
    return lines().map(tokens, AUTOTUNE).repeat().padded_batch(64).prefetch(AUTOTUNE)


@trial("filter-early", steps=12)
def filter_keeps_half():
    ds = jpegs().repeat().map(lambda record: (decode(record), label(record)), AUTOTUNE)
    return ds.filter(lambda _, y: y % 2 == 0).batch(16).prefetch(AUTOTUNE)


@trial("vectorize-map", step_s=0.002, steps=6)
def normalizing_rows():
    def normalize(row):
        return tf.clip_by_value((row - 0.5) / 0.25, -2.0, 2.0)

    ds = Dataset.from_tensor_slices(tf.random.uniform([4096, 16])).repeat()
    return ds.map(normalize).batch(512).prefetch(2)


@trial("outer-parallelism")
def padding_volumes(fix):
    copies = 1 if fix is None else fix["shards"]

    def copy(index):
        ds = Dataset.from_tensors(tf.ones([40, 30, 10, 1], tf.uint8) + tf.cast(index, tf.uint8)).repeat()
        return ds.padded_batch(64, [41, 31, 11, 2])

    return (
        copy(0) if fix is None else Dataset.range(copies).interleave(copy, copies, num_parallel_calls=copies)
    ).prefetch(2)


@trial("relax-order", steps=12)
def one_slow_call_in_ten():
    def fetch(x):
        return tf.cond(x % 10 == 3, lambda: waits(0.03)(x), lambda: waits(0.002)(x))

    return with_threads(Dataset.range(10**6).map(fetch, 3).prefetch(4).batch(10).prefetch(2), 8)
