"""Describe stages in the words of the user's code, and fold away what TensorFlow adds."""

from tfdata_doctor.result import Setting
from tfdata_doctor.tfdata.grouping import INJECTED
from tfdata_doctor.tfdata.kinds import Role
from tfdata_doctor.tfdata.settings import count
from tfdata_doctor.tfdata.tree import Node

_SHOWN_SETTING = {
    "batch": "batch_size",
    "padded_batch": "batch_size",
    "shuffle": "buffer_size",
    "shard": "num_shards",
    "window": "window_size",
    "interleave": "cycle_length",
}


def is_injected_prefetch(node: Node) -> bool:
    return node.role is Role.PREFETCH and (node.dataset or "").startswith(INJECTED)


def _on_device(node: Node) -> bool:
    while node.role in (Role.WRAPPER, Role.PREFETCH) and len(node.inputs) == 1:
        node = node.inputs[0]
    return node.role is Role.DEVICE_LINK


def _is_file_list(node: Node) -> bool:
    return node.role is Role.MEMORY and node.parent is not None and node.parent.is_reader_loop


def added_by_tensorflow(node: Node) -> bool:
    return (
        node.role is Role.WRAPPER
        or is_injected_prefetch(node)
        or _on_device(node)
        or node.is_reader_loop
        or _is_file_list(node)
    )


def folded(node: Node) -> bool:
    """Threads and buffers stay in view, whoever added them."""
    return added_by_tensorflow(node) and (
        not node.asynchronous or (node.role is Role.DEVICE_LINK and bool(node.inputs))
    )


def label(node: Node, parameters: dict[str, Setting]) -> str:
    if node.role is Role.DEVICE_LINK:
        return "copy from host"
    if node.role is Role.SERVICE:
        return "tf.data service"
    if node.role is Role.PREFETCH and added_by_tensorflow(node):
        return "prefetch (added by TF)" if is_injected_prefetch(node) else "prefetch to device"
    if node.is_reader_loop:
        return "parallel reads" if node.asynchronous else "next file"
    if _is_file_list(node):
        return "file list"
    if node.role is Role.WINDOW and not node.inputs:
        return "window contents"
    parts = []
    for call in node.kind.calls:
        size = count(parameters, _SHOWN_SETTING.get(call, ""))
        parts.append(f"{call}({size})" if size else call)
    return " + ".join(parts) or node.trace_kind
