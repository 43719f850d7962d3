"""A fault for every rule, and the mistakes that people really make. The model was developed on these."""

import numpy as np
import tensorflow as tf

from benchmarks import settings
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

TRIALS, trial = trial_list()


def jpegs():
    return tf.data.TFRecordDataset(files("data/jpeg"))


def remote(prefix, readers=None):
    return tf.data.TFRecordDataset(files(f"remote/{prefix}"), buffer_size=1 << 16, num_parallel_reads=readers)


def calls(fix, otherwise=None):
    return otherwise if fix is None else fix["num_parallel_calls"]


def with_pool(ds, fix):
    size = (fix or {}).get("private_threadpool_size")
    return with_threads(ds, size) if size else ds


@trial("add-prefetch", step_s=0.008)
def taking_turns(fix):
    ds = jpegs().repeat().map(decode).batch(8)
    return as_written(ds if fix is None else ds.prefetch(2))


@trial("parallelize-map")
def random_augmentation(fix):
    return jpegs().repeat().map(decode_and_flip, calls(fix)).batch(16).prefetch(AUTOTUNE)


@trial("parallelize-map", step_s=0.008)
def model_caps_the_gain(fix):
    return jpegs().repeat().map(decode_and_flip, calls(fix)).batch(18).prefetch(AUTOTUNE)


@trial("parallelize-map", steps=12)
def next_stage_caps_the_gain(fix):
    ds = Dataset.range(10**6).map(waits(0.001)).prefetch(8).map(waits(0.003), calls(fix))
    return with_threads(ds.batch(8).prefetch(2), 8)


@trial("parallelize-map", steps=12, warmup=4)
def read_file_in_a_map(fix):
    ds = Dataset.from_tensor_slices(files("remote/photo")).repeat()
    return with_pool(ds.map(tf.io.read_file, calls(fix, AUTOTUNE)).batch(4).prefetch(2), fix)


@trial("parallelize-map")
def data_in_ram(fix):
    images = Dataset.from_tensor_slices(np.ones((64, 160, 160, 3), np.float32)).repeat()
    return images.map(lambda x: tf.image.random_hue(x, 0.1), calls(fix)).batch(32).prefetch(2)


@trial("parallelize-reads", step_s=0.004)
def wide_map_on_a_slow_reader(fix):
    return remote("shard", calls(fix)).repeat().map(label, 16).batch(8).prefetch(AUTOTUNE)


@trial("parallelize-reads", step_s=0.004)
def autotuned_interleave(fix):
    paths = Dataset.from_tensor_slices(files("remote/shard")).repeat()
    ds = paths.interleave(
        lambda path: tf.data.TFRecordDataset(path, buffer_size=1 << 16),
        fix and fix["cycle_length"],
        num_parallel_calls=calls(fix, AUTOTUNE),
    )
    return ds.batch(8).prefetch(AUTOTUNE)


@trial("parallelize-reads", step_s=0.004)
def generators_in_turn(fix):
    width = 2 if fix is None else fix["cycle_length"]
    ds = Dataset.range(1000).interleave(
        lambda _: reader(50, 0.01, 0.003), width, num_parallel_calls=calls(fix)
    )
    return with_pool(ds.batch(4).prefetch(AUTOTUNE), fix)


@trial("shard-files", step_s=0.004)
def one_large_file(fix):
    return (
        (remote("whole") if fix is None else remote("shard", fix["shards"]))
        .repeat()
        .batch(8)
        .prefetch(AUTOTUNE)
    )


@trial("merge-small-files", steps=12, warmup=4)
def a_file_per_record(fix):
    return remote("tiny" if fix is None else "whole").repeat().batch(4).prefetch(AUTOTUNE)


@trial("outer-parallelism")
def costly_filter(fix):
    work, copies = computes(8000), 1 if fix is None else fix["shards"]

    def copy(index):
        return Dataset.range(index, 10**6, copies).filter(lambda x: work(x) >= 0)

    ds = copy(0) if fix is None else Dataset.range(copies).interleave(copy, copies, num_parallel_calls=copies)
    return ds.batch(16).prefetch(AUTOTUNE)


@trial("parallelize-batch", step_s=0.0005)
def batch_of_images(fix):
    ds = Dataset.from_tensors(tf.ones([200, 200, 3])).repeat()
    return ds.batch(32, num_parallel_calls=calls(fix)).prefetch(2)


@trial("parallelize-batch", step_s=0.0005)
def batch_of_strings(fix):
    ds = Dataset.from_tensors(tf.fill([2000], "a string too long to be stored inline")).repeat()
    return ds.batch(32, num_parallel_calls=calls(fix)).prefetch(2)


@trial("cache")
def decoding_every_epoch(fix):
    ds = jpegs().map(decode, AUTOTUNE)
    return (ds if fix is None else ds.cache()).repeat().batch(16).prefetch(AUTOTUNE)


@trial("cache", steps=6, warmup=1, whole_loop=True, step_s=0.003)
def cache_still_filling(fix):
    ds = Dataset.range(80).map(waits(0.002)).cache()
    if fix is not None:
        list(ds)  # the first epoch
    return ds.repeat().batch(8).prefetch(2)


@trial("cache")
def cache_never_completes(fix):
    ds = jpegs().map(decode, AUTOTUNE)
    ds = ds.cache().take(64) if fix is None else ds.take(64).cache()
    return ds.repeat().batch(16).prefetch(AUTOTUNE)


@trial("vectorize-map", step_s=0.0005, steps=6)
def scalar_arithmetic(fix):
    ds = Dataset.range(10**9)
    ds = (
        ds.map(lambda x: x * 2 + 1).batch(128)
        if fix is None
        else ds.batch(fix["batch_size"]).map(lambda x: x * 2 + 1)
    )
    return ds.prefetch(AUTOTUNE)


@trial("vectorize-map", steps=6, warmup=6)
def batch_map_unbatch(fix):
    ds = (
        Dataset.range(10**9)
        .batch(1024)
        .map(lambda ids: tf.unstack(ids[:, None] % tf.range(2, 26, dtype=tf.int64), axis=1))
    )
    return (ds.unbatch().batch(1024) if fix is None else ds).prefetch(2)


@trial("reduce-memory", step_s=0.01)
def shuffle_of_floats(fix):
    ds = Dataset.from_tensors(tf.ones([256, 256, 3], tf.uint8)).repeat()

    def as_float(image):
        return tf.cast(image, tf.float32)

    return (
        (ds.map(as_float).shuffle(300) if fix is None else ds.shuffle(300).map(as_float)).batch(2).prefetch(2)
    )


@trial("relax-order", steps=16)
def rare_slow_lookup(fix):
    def lookup(x):
        return tf.cond(x % 6 == 0, lambda: waits(0.02)(x), lambda: waits(0.001)(x))

    ds = Dataset.range(10**6).map(lookup, 4, deterministic=fix is None)
    return with_threads(ds.shuffle(4).batch(6).prefetch(2), 8)


@trial("python-bound")
def python_that_computes(fix):
    in_python = spins(30000)
    return (
        Dataset.range(10**6).map(in_python if fix is None else lambda x: x + 0, 2).batch(8).prefetch(AUTOTUNE)
    )


def filtered_before_or_after(fix, keep):
    ds = jpegs().repeat()
    if fix is not None:
        ds = ds.filter(lambda record: keep(label(record)))
    ds = ds.map(lambda record: (decode(record), label(record)), AUTOTUNE)
    return ds.filter(lambda _, y: keep(y)) if fix is None else ds


@trial("filter-early", steps=8)
def filter_keeps_a_few_percent(fix):
    def decoded(index, record):
        return index, decode(record)

    ds = jpegs().repeat().enumerate()
    if fix is None:
        return ds.map(decoded, AUTOTUNE).filter(lambda index, _: index % 25 == 0).batch(2).prefetch(AUTOTUNE)
    return ds.filter(lambda index, _: index % 25 == 0).map(decoded, AUTOTUNE).batch(2).prefetch(AUTOTUNE)


@trial("filter-early", steps=8)
def a_filter_per_class(fix):
    def of_class(number):
        if fix is not None:  # as if split by class beforehand
            return jpegs().repeat().map(lambda record: (decode(record), label(record)))
        return filtered_before_or_after(None, lambda y: y % 5 == number)

    return (
        Dataset.sample_from_datasets([of_class(number) for number in range(5)], seed=0)
        .batch(8)
        .prefetch(AUTOTUNE)
    )


@trial("filter-early", steps=12)
def shard_after_decoding(fix):
    ds = jpegs().repeat()
    return (
        (ds.map(decode).shard(4, 0) if fix is None else ds.shard(4, 0).map(decode))
        .batch(8)
        .prefetch(AUTOTUNE)
    )


@trial("filter-early", warmup=5, step_s=0.004, whole_loop=True)
def skip_after_decoding(fix):
    ds = jpegs().repeat(2)
    return (ds.map(decode).skip(140) if fix is None else ds.skip(140).map(decode)).batch(2).prefetch(AUTOTUNE)


@trial("filter-early", steps=12)
def window_with_a_large_shift(fix):
    ds = jpegs().repeat()
    if fix is None:
        return ds.map(decode).window(4, shift=32).flat_map(lambda window: window.batch(4)).prefetch(AUTOTUNE)
    return ds.window(4, shift=32).flat_map(lambda window: window.map(decode).batch(4)).prefetch(AUTOTUNE)


@trial("shuffle-fill", steps=30, warmup=5, step_s=0.004, whole_loop=True)
def late_shuffle_every_epoch(fix):
    if fix is None:
        return jpegs().map(decode).batch(8).shuffle(10).prefetch(2)
    return jpegs().shuffle(80).map(decode).batch(8).prefetch(2)


@trial("iterator-restart", steps=24, warmup=3, step_s=0.004, whole_loop=True)
def short_epochs(fix):
    ds = tf.data.TFRecordDataset(files("remote/shard")[:1]).take(12).batch(2)
    return (ds if fix is None else ds.repeat()).prefetch(8)


@trial(
    "cpu-saturated", step_s=0.006, setting=lambda fix: settings.on_cores(1 if fix is None else fix["cores"])
)
def one_core(fix):
    return jpegs().repeat().map(decode, AUTOTUNE).batch(16).prefetch(AUTOTUNE)


@trial("intra-op", steps=10)
def ops_split_further(fix):
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 8 if fix is None else fix["max_intra_op_parallelism"]
    ds = Dataset.from_tensors(tf.ones([400, 400])).repeat()
    return (
        ds.map(lambda x: tf.reduce_sum(tf.tanh(tf.exp(x) + x)), 2).batch(16).prefetch(2).with_options(options)
    )


@trial(
    "scale-data-service",
    step_s=0.005,
    setting=lambda fix: settings.data_service(1 if fix is None else fix["workers"]),
)
def one_service_worker(fix):
    ds = remote("shard").repeat().map(label).batch(8)
    return ds.apply(
        tf.data.experimental.service.distribute("parallel_epochs", settings.service_address[0])
    ).prefetch(2)


@trial("yield-batches", steps=10, warmup=4)
def a_generator_of_rows(fix):
    rows = np.ones((4096, 8), np.float32)
    if fix is None:
        ds = Dataset.from_generator(lambda: iter(rows), output_signature=tf.TensorSpec([8]))
    else:
        parts = np.split(rows, len(rows) // fix["batch_size"])
        ds = Dataset.from_generator(lambda: iter(parts), output_signature=tf.TensorSpec([None, 8])).unbatch()
    return ds.batch(32).repeat().prefetch(2)


@trial("gather-rows", steps=10, warmup=4)
def a_dict_of_columns(fix):
    columns = {str(number): tf.ones(4096) for number in range(300)}
    if fix is None:
        return Dataset.from_tensor_slices(columns).repeat().batch(64).prefetch(2)
    numbers = Dataset.range(4096).repeat().batch(64)
    return numbers.map(lambda rows: {key: tf.gather(part, rows) for key, part in columns.items()}).prefetch(2)


@trial("vectorize-filter", steps=10, warmup=4, step_s=0.001)
def a_test_for_each_number(fix):
    ds = Dataset.range(10**9)
    if fix is None:
        return ds.filter(lambda x: x % 2 == 0).batch(64).prefetch(2)
    kept = ds.batch(fix["batch_size"]).map(lambda x: tf.boolean_mask(x, x % 2 == 0))
    return kept.unbatch().batch(64).prefetch(2)


@trial("decode-less", steps=10, warmup=4)
def a_crop_of_a_large_image(fix):
    pixels = tf.image.resize(tf.random.uniform((150, 150, 3), maxval=255, seed=1), (1200, 1200))
    ds = Dataset.from_tensors(tf.io.encode_jpeg(tf.cast(pixels, tf.uint8))).repeat()

    def crop(data):
        if fix is None:
            return tf.image.crop_to_bounding_box(tf.io.decode_jpeg(data, channels=3), 550, 550, 96, 96)
        return tf.io.decode_and_crop_jpeg(data, [550, 550, 96, 96], channels=3)

    return ds.map(crop, AUTOTUNE).batch(4).prefetch(2)
