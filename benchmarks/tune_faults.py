"""The faults that `benchmarks.tune` tunes. With `fixed`, a pipeline has its known fix."""

import tensorflow as tf

from benchmarks.kit import (
    AUTOTUNE,
    Dataset,
    as_written,
    computes,
    decode,
    decode_and_flip,
    files,
    label,
    reader,
    spins,
    waits,
    with_threads,
)
from benchmarks.trials import trial_list

TRIALS, trial = trial_list(step_s=0.001)


@trial("parallelize-map")
def sequential_map(fixed):
    ds = tf.data.TFRecordDataset(files("data/jpeg"))
    return ds.map(decode_and_flip, AUTOTUNE if fixed else None).batch(8).repeat()


@trial("parallelize-map")
def sequential_map_as_written(fixed):
    ds = tf.data.TFRecordDataset(files("data/jpeg"))
    return as_written(ds.map(decode, 2 if fixed else None).batch(8).repeat().prefetch(2))


@trial("cache", step_s=0.002)
def parallel_map_on_all_cores(fixed):
    ds = tf.data.TFRecordDataset(files("data/jpeg")).map(decode, 2)
    return (ds.cache() if fixed else ds).batch(16).repeat().prefetch(AUTOTUNE)


@trial("add-prefetch", step_s=0.008)
def no_prefetch(fixed):
    ds = Dataset.range(10**6).map(waits(0.0015)).batch(4)
    return as_written(ds.prefetch(2) if fixed else ds)


@trial("parallelize-map", step_s=0.009)
def model_limits_the_gain(fixed):
    ds = tf.data.TFRecordDataset(files("data/jpeg")).repeat()
    return ds.map(decode_and_flip, 2 if fixed else None).batch(24).prefetch(2)


@trial("add-prefetch", step_s=0.025, warmup=4)
def no_prefetch_mild(fixed):
    ds = Dataset.range(10**6).map(waits(0.001)).batch(4)
    return as_written(ds.prefetch(2) if fixed else ds)


@trial("parallelize-reads")
def remote_files_in_sequence(fixed):
    ds = tf.data.TFRecordDataset(
        files("remote/shard"), buffer_size=1 << 16, num_parallel_reads=8 if fixed else None
    )
    return ds.repeat().map(label, AUTOTUNE).batch(8).prefetch(AUTOTUNE)


@trial("parallelize-reads")
def sequential_interleave(fixed):
    ds = Dataset.from_tensor_slices(files("remote/shard")).repeat()
    ds = ds.interleave(
        lambda f: tf.data.TFRecordDataset(f, buffer_size=1 << 16), 8, num_parallel_calls=8 if fixed else None
    )
    return ds.map(label, AUTOTUNE).batch(8).prefetch(AUTOTUNE)


@trial("merge-small-files", warmup=4)
def one_record_per_file(fixed):
    ds = tf.data.TFRecordDataset(files("remote/shard" if fixed else "remote/tiny"))
    return ds.repeat().map(label, AUTOTUNE).batch(4).prefetch(AUTOTUNE)


@trial("parallelize-reads")
def slow_generator(fixed):
    ds = Dataset.range(1000).interleave(
        lambda _: reader(50, 0.01, 0.003), 2, num_parallel_calls=2 if fixed else None
    )
    return with_threads(ds.batch(4).prefetch(AUTOTUNE), 4)


@trial("outer-parallelism")
def slow_filter(fixed):
    work = computes(8000)

    def shard(index, count):
        return Dataset.range(index, 10**6, count).filter(lambda x: work(x) >= 0).batch(8)

    ds = Dataset.range(2).interleave(lambda i: shard(i, 2), 2, num_parallel_calls=2) if fixed else shard(0, 1)
    return ds.prefetch(AUTOTUNE)


@trial("outer-parallelism", step_s=0.0001)
def slow_batch(fixed):
    def batches(shard):
        volume = tf.ones([20, 20, 20, 1], tf.uint8) + tf.cast(shard, tf.uint8)
        return Dataset.from_tensors(volume).repeat().padded_batch(32, [21, 21, 21, 2])

    return (Dataset.range(2).interleave(batches, 2, num_parallel_calls=2) if fixed else batches(0)).prefetch(
        2
    )


@trial("vectorize-map", step_s=0.0002, warmup=4)
def scalar_map(fixed):
    ds = Dataset.range(10**9)
    ds = ds.batch(128).map(lambda x: x * 2 + 1) if fixed else ds.map(lambda x: x * 2 + 1).batch(128)
    return ds.prefetch(AUTOTUNE)


@trial("python-bound")
def python_holds_the_gil(fixed):
    ds = Dataset.range(10**6).map((lambda x: x + 0) if fixed else spins(30000), 2)
    return ds.batch(8).prefetch(AUTOTUNE)


@trial("parallelize-map")
def too_few_parallel_calls(fixed):
    return with_threads(Dataset.range(10**6).map(waits(0.004), 8 if fixed else 2).batch(8).prefetch(2), 8)


@trial("parallelize-map")
def busy_input_is_not_the_limit(fixed):
    ds = Dataset.range(10**6).map(waits(0.002)).map(waits(0.007), 6 if fixed else 2)
    return with_threads(ds.shuffle(4).batch(6).prefetch(2), 8)


@trial("relax-order")
def rare_slow_element_blocks_the_rest(fixed):
    def lookup(x):
        return tf.cond(x % 6 == 0, lambda: waits(0.02)(x), lambda: waits(0.001)(x))

    ds = Dataset.range(10**6).map(lookup, 4, deterministic=not fixed)
    return with_threads(ds.shuffle(4).batch(6).prefetch(2), 8)


@trial("parallelize-map")
def slow_branch_of_zip(fixed):
    records = tf.data.TFRecordDataset(files("data/jpeg")).repeat()
    images = records.map(decode_and_flip, 2 if fixed else None)
    return Dataset.zip((records.map(label), images)).batch(8).prefetch(AUTOTUNE)


@trial("parallelize-map")
def cheap_calls_outweigh_one_costly_call(fixed):
    ds = Dataset.range(10**6).map(waits(0.001), 8 if fixed else None).shuffle(8).batch(16)
    return with_threads(ds.map(waits(0.005)).prefetch(2), 8)


@trial("filter-early")
def filter_after_decode(fixed):
    ds = tf.data.TFRecordDataset(files("data/jpeg")).repeat()
    if fixed:
        ds = ds.filter(lambda r: label(r) < 2)
    ds = ds.map(lambda r: (decode(r), label(r)), AUTOTUNE)
    return (ds if fixed else ds.filter(lambda _, y: y < 2)).batch(4).prefetch(AUTOTUNE)


@trial("cache", step_s=0.002)
def cache_before_the_costly_map(fixed):
    ds = tf.data.TFRecordDataset(files("data/jpeg"))
    ds = ds.map(decode, AUTOTUNE).cache() if fixed else ds.cache().map(decode, AUTOTUNE)
    return ds.repeat().batch(16).prefetch(AUTOTUNE)


@trial("shuffle-fill", step_s=0.01, warmup=0)
def shuffle_buffer_fills_at_start(fixed):
    ds = Dataset.range(10**6).map(waits(0.001)).shuffle(4 if fixed else 400)
    return ds.batch(4).prefetch(2)
