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


@trial("add-prefetch", step_s=0.008)
def taking_turns():
    ds = jpegs().repeat().map(decode).batch(8)
    return as_written(ds)


@trial("parallelize-map")
def random_augmentation():
    return jpegs().repeat().map(decode_and_flip).batch(16).prefetch(AUTOTUNE)


@trial("parallelize-map", step_s=0.008)
def model_caps_the_gain():
    return jpegs().repeat().map(decode_and_flip).batch(18).prefetch(AUTOTUNE)


@trial("parallelize-map", steps=12)
def next_stage_caps_the_gain():
    ds = Dataset.range(10**6).map(waits(0.001)).prefetch(8).map(waits(0.003))
    return with_threads(ds.batch(8).prefetch(2), 8)


@trial("parallelize-map", steps=12, warmup=4)
def read_file_in_a_map():
    ds = Dataset.from_tensor_slices(files("remote/photo")).repeat()
    return ds.map(tf.io.read_file, AUTOTUNE).batch(4).prefetch(2)


@trial("parallelize-map")
def data_in_ram():
    images = Dataset.from_tensor_slices(np.ones((64, 160, 160, 3), np.float32)).repeat()
    return images.map(lambda x: tf.image.random_hue(x, 0.1)).batch(32).prefetch(2)


@trial("parallelize-reads", step_s=0.004)
def wide_map_on_a_slow_reader():
    ds = tf.data.TFRecordDataset(files("remote/shard"), buffer_size=1 << 16)
    return ds.repeat().map(label, 16).batch(8).prefetch(AUTOTUNE)


@trial("parallelize-reads", step_s=0.004)
def autotuned_interleave():
    paths = Dataset.from_tensor_slices(files("remote/shard")).repeat()
    ds = paths.interleave(
        lambda path: tf.data.TFRecordDataset(path, buffer_size=1 << 16), num_parallel_calls=AUTOTUNE
    )
    return ds.batch(8).prefetch(AUTOTUNE)


@trial("parallelize-reads", step_s=0.004)
def generators_in_turn():
    ds = Dataset.range(1000).interleave(lambda _: reader(50, 0.01, 0.003), 2)
    return ds.batch(4).prefetch(AUTOTUNE)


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
def batch_of_images():
    return Dataset.from_tensors(tf.ones([200, 200, 3])).repeat().batch(32).prefetch(2)


@trial("parallelize-batch", step_s=0.0005)
def batch_of_strings():
    ds = Dataset.from_tensors(tf.fill([2000], "a string too long to be stored inline")).repeat()
    return ds.batch(32).prefetch(2)


@trial("cache")
def decoding_every_epoch():
    return jpegs().map(decode, AUTOTUNE).repeat().batch(16).prefetch(AUTOTUNE)


@trial(None, steps=6, warmup=1, whole_loop=True, step_s=0.003)
def cache_still_filling():
    return Dataset.range(80).map(waits(0.002)).cache().repeat().batch(8).prefetch(2)


@trial("cache")
def cache_never_completes():
    return jpegs().map(decode, AUTOTUNE).cache().take(64).repeat().batch(16).prefetch(AUTOTUNE)


@trial("vectorize-map", step_s=0.0005, steps=6)
def scalar_arithmetic():
    return Dataset.range(10**9).map(lambda x: x * 2 + 1).batch(128).prefetch(AUTOTUNE)


@trial("vectorize-map", steps=6, warmup=6)
def batch_map_unbatch():
    ds = Dataset.range(10**9).batch(1024)
    ds = ds.map(lambda ids: tf.unstack(ids[:, None] % tf.range(2, 26, dtype=tf.int64), axis=1))
    return ds.unbatch().batch(1024).prefetch(2)


@trial("reduce-memory", step_s=0.01)
def shuffle_of_floats():
    ds = Dataset.from_tensors(tf.ones([256, 256, 3], tf.uint8)).repeat()
    return ds.map(lambda image: tf.cast(image, tf.float32)).shuffle(300).batch(2).prefetch(2)


@trial("relax-order", steps=16)
def rare_slow_lookup():
    def lookup(x):
        return tf.cond(x % 6 == 0, lambda: waits(0.02)(x), lambda: waits(0.001)(x))

    return with_threads(Dataset.range(10**6).map(lookup, 4).shuffle(4).batch(6).prefetch(2), 8)


@trial("python-bound")
def python_that_computes(fix):
    in_python = spins(30000)
    return (
        Dataset.range(10**6).map(in_python if fix is None else lambda x: x + 0, 2).batch(8).prefetch(AUTOTUNE)
    )


@trial("filter-early", steps=8)
def filter_keeps_a_few_percent():
    def decoded(index, record):
        return index, decode(record)

    ds = jpegs().repeat().enumerate()
    return ds.map(decoded, AUTOTUNE).filter(lambda index, _: index % 25 == 0).batch(2).prefetch(AUTOTUNE)


@trial("filter-early", steps=8)
def a_filter_per_class(fix):
    def of_class(number):
        ds = jpegs().repeat().map(lambda record: (decode(record), label(record)), AUTOTUNE)
        return ds.filter(lambda _, y: y % 5 == number) if fix is None else ds  # as if split beforehand

    return (
        Dataset.sample_from_datasets([of_class(number) for number in range(5)], seed=0)
        .batch(8)
        .prefetch(AUTOTUNE)
    )


@trial("filter-early", steps=12)
def shard_after_decoding():
    return jpegs().repeat().map(decode).shard(4, 0).batch(8).prefetch(AUTOTUNE)


@trial("filter-early", warmup=5, step_s=0.004, whole_loop=True)
def skip_after_decoding():
    return jpegs().repeat(2).map(decode).skip(140).batch(2).prefetch(AUTOTUNE)


@trial("filter-early", steps=12)
def window_with_a_large_shift():
    ds = jpegs().repeat().map(decode).window(4, shift=32)
    return ds.flat_map(lambda window: window.batch(4)).prefetch(AUTOTUNE)


@trial("shuffle-fill", steps=30, warmup=5, step_s=0.004, whole_loop=True)
def late_shuffle_every_epoch():
    return jpegs().map(decode).batch(8).shuffle(10).prefetch(2)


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
def ops_split_further():
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 8
    ds = Dataset.from_tensors(tf.ones([400, 400])).repeat()
    return (
        ds.map(lambda x: tf.reduce_sum(tf.tanh(tf.exp(x) + x)), 2).batch(16).prefetch(2).with_options(options)
    )


@trial(
    "scale-data-service",
    steps=120,  # Its buffers fill while the profiler starts.
    step_s=0.005,
    setting=lambda fix: settings.data_service(1 if fix is None else fix["workers"]),
)
def one_service_worker(fix):
    ds = remote("shard").repeat().map(label).batch(8)
    return ds.apply(
        tf.data.experimental.service.distribute("parallel_epochs", settings.service_address[0])
    ).prefetch(2)


@trial("yield-batches", steps=10, warmup=4)
def a_generator_of_rows():
    rows = np.ones((4096, 8), np.float32)
    ds = Dataset.from_generator(lambda: iter(rows), output_signature=tf.TensorSpec([8]))
    return ds.batch(32).repeat().prefetch(2)


@trial("gather-rows", steps=10, warmup=4)
def a_dict_of_columns():
    columns = {str(number): tf.ones(4096) for number in range(300)}
    return Dataset.from_tensor_slices(columns).repeat().batch(64).prefetch(2)


@trial("vectorize-filter", steps=10, warmup=4, step_s=0.001)
def a_test_for_each_number():
    return Dataset.range(10**9).filter(lambda x: x % 2 == 0).batch(64).prefetch(2)


@trial("decode-less", steps=10, warmup=4)
def a_crop_of_a_large_image():
    pixels = tf.image.resize(tf.random.uniform((150, 150, 3), maxval=255, seed=1), (1200, 1200))
    ds = Dataset.from_tensors(tf.io.encode_jpeg(tf.cast(pixels, tf.uint8))).repeat()

    def crop(data):
        return tf.image.crop_to_bounding_box(tf.io.decode_jpeg(data, channels=3), 550, 550, 96, 96)

    return ds.map(crop, AUTOTUNE).batch(4).prefetch(2)
