"""Faults that the model was not developed on. Fit nothing to these: they say how well it generalizes."""

import tensorflow as tf

from benchmarks.faults import calls, filtered_before_or_after, jpegs, remote, with_pool
from benchmarks.kit import AUTOTUNE, Dataset, as_written, decode, files, label, waits, with_threads
from benchmarks.trials import trial_list

TRIALS, trial = trial_list(held_out=True)


def lines():
    return tf.data.TextLineDataset("data/text.txt")


def tokens(line):
    words = tf.strings.split(tf.strings.regex_replace(tf.strings.upper(line), r"(\d)(\d)", r"\2\1"))
    return tf.strings.to_hash_bucket_fast(words, 1000)


@trial("parallelize-map")
def png_with_a_random_crop(fix):
    ds = Dataset.from_tensor_slices(files("data/png")).repeat()
    ds = ds.map(
        lambda path: tf.image.random_crop(tf.io.decode_png(tf.io.read_file(path), 3), [64, 64, 3]), calls(fix)
    )
    return ds.shuffle(8).batch(4).prefetch(AUTOTUNE)


@trial("parallelize-map", step_s=0.003)
def text_with_word_dropout(fix):
    ds = lines().repeat().map(lambda line: tf.random.shuffle(tokens(line))[:100], calls(fix))
    return ds.padded_batch(32).prefetch(AUTOTUNE)


@trial("parallelize-map", step_s=0.01, steps=12)
def lookup_in_one_branch(fix):
    slow = Dataset.range(10**6).map(waits(0.005), calls(fix))
    ds = Dataset.zip((slow, jpegs().repeat().map(label))).batch(6).prefetch(2)
    return with_pool(with_threads(ds, 6), fix)


@trial("parallelize-reads", steps=12)
def decoding_caps_the_readers(fix):
    return remote("shard", calls(fix)).repeat().map(decode, AUTOTUNE).batch(16).prefetch(AUTOTUNE)


@trial("add-prefetch", step_s=0.02, steps=12)
def prefetch_before_the_batch(fix):
    ds = remote("shard").repeat().prefetch(1).batch(8)
    return as_written(ds if fix is None else ds.prefetch(2))


@trial("cache", step_s=0.004, warmup=8)
def tokenizing_every_epoch(fix):
    ds = lines().map(tokens, AUTOTUNE)
    return (ds if fix is None else ds.cache()).repeat().padded_batch(64).prefetch(AUTOTUNE)


@trial("filter-early", steps=12)
def filter_keeps_half(fix):
    return filtered_before_or_after(fix, lambda y: y % 2 == 0).batch(16).prefetch(AUTOTUNE)


@trial("vectorize-map", step_s=0.002, steps=6)
def normalizing_rows(fix):
    def normalize(row):
        return tf.clip_by_value((row - 0.5) / 0.25, -2.0, 2.0)

    ds = Dataset.from_tensor_slices(tf.random.uniform([4096, 16])).repeat()
    return (
        ds.map(normalize).batch(512) if fix is None else ds.batch(fix["batch_size"]).map(normalize)
    ).prefetch(2)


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
def one_slow_call_in_ten(fix):
    def fetch(x):
        return tf.cond(x % 10 == 3, lambda: waits(0.03)(x), lambda: waits(0.002)(x))

    return with_threads(
        Dataset.range(10**6).map(fetch, 3, deterministic=fix is None).prefetch(4).batch(10).prefetch(2), 8
    )
