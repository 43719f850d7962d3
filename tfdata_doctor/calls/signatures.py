"""Which argument of a call is which."""

import ast

_READER = "filenames compression_type buffer_size num_parallel_reads"
_POSITIONS = {
    "batch": "batch_size drop_remainder num_parallel_calls deterministic name",
    "cache": "filename name",
    "filter": "predicate name",
    "fit": "x y batch_size epochs verbose callbacks validation_split validation_data",
    "flat_map": "map_func name",
    "from_tensor_slices": "tensors name",
    "interleave": "map_func cycle_length block_length num_parallel_calls deterministic name",
    "list_files": "file_pattern shuffle seed name",
    "make_batched_features_dataset": "file_pattern batch_size features",
    "make_csv_dataset": "file_pattern batch_size column_names column_defaults label_name select_columns",
    "map": "map_func num_parallel_calls deterministic",
    "padded_batch": "batch_size padded_shapes padding_values drop_remainder name",
    "prefetch": "buffer_size name",
    "rejection_resample": "class_func target_dist initial_dist seed name",
    "repeat": "count name",
    "shard": "num_shards index name",
    "shuffle": "buffer_size seed reshuffle_each_iteration name",
    "skip": "count name",
    "take": "count name",
    "window": "size shift stride drop_remainder name",
    "TFRecordDataset": _READER,
    "TextLineDataset": _READER,
    "FixedLengthRecordDataset": "filenames record_bytes header_bytes footer_bytes buffer_size "
    "compression_type num_parallel_reads",
    "audio_dataset_from_directory": "directory labels label_mode class_names batch_size",
    "image_dataset_from_directory": "directory labels label_mode class_names color_mode batch_size",
    "text_dataset_from_directory": "directory labels label_mode class_names batch_size",
    "timeseries_dataset_from_array": "data targets sequence_length sequence_stride sampling_rate batch_size "
    "shuffle seed start_index end_index",
}
METHODS = (
    "batch", "cache", "filter", "flat_map", "interleave", "map", "padded_batch", "prefetch", "repeat",
    "shard", "shuffle", "skip", "take", "window",
)  # fmt: skip


def positions(api: str) -> list[str]:
    return _POSITIONS.get(api, "").split()


def arguments_of(call: ast.Call, api: str, *, is_unbound: bool = False) -> dict[str, ast.expr] | None:
    """By name, without those in `**`. None if it cannot be told which is which."""
    names, given = positions(api), call.args[is_unbound:]
    if len(given) > max(len(names), 1) or any(isinstance(argument, ast.Starred) for argument in call.args):
        return None
    return dict(zip(names, given, strict=False)) | {w.arg: w.value for w in call.keywords if w.arg}


def call_text(api: str, arguments: dict[str, str]) -> str:
    """Its first argument by position, as people write it."""
    first = positions(api)[:1]
    by_name = (f"{name}={text}" for name, text in arguments.items() if name not in first)
    return f"{api}({', '.join([*(arguments[name] for name in first if name in arguments), *by_name])})"


def public_name(api: str) -> str:
    """Of a call that starts a pipeline."""
    if api in ("CsvDataset", "SqlDataset"):
        return f"tf.data.experimental.{api}"
    return f"tf.data.{api}" if api.endswith("Dataset") else f"tf.data.Dataset.{api}"
