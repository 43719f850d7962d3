"""The small XSpace messages, declared in a pool of our own so that any protobuf version works."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from tfdata_doctor.trace import problems

_Field = descriptor_pb2.FieldDescriptorProto
# Only the fields that we read. Text is declared as bytes, since TensorFlow does not check its UTF-8.
_MESSAGES: dict[str, list[tuple[str, int, Any]]] = {
    "Metadata": [("name", 2, _Field.TYPE_BYTES)],
    "Entry": [("key", 1, _Field.TYPE_INT64), ("value", 2, "Metadata")],
    "Stat": [("metadata_id", 1, _Field.TYPE_INT64), ("bytes_value", 6, _Field.TYPE_BYTES)],
    "Plane": [("event_metadata", 4, "Entry"), ("stat_metadata", 5, "Entry"), ("stats", 6, "Stat")],
    "ProfileOptions": [("host_tracer_level", 2, _Field.TYPE_UINT32)],
}


@functools.cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="xspace.proto", package="xspace")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for field_name, number, kind in fields:
            label = _Field.LABEL_REPEATED if name == "Plane" else _Field.LABEL_OPTIONAL
            field = declared.field.add(name=field_name, number=number, label=label)
            if isinstance(kind, str):
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".xspace.{kind}"
            else:
                field.type = kind
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


def parse(name: str, data: bytes) -> Any:
    descriptor = _pool().FindMessageTypeByName(f"xspace.{name}")
    if hasattr(message_factory, "GetMessageClass"):
        kind = message_factory.GetMessageClass(descriptor)
    else:  # before protobuf 4.22
        kind = message_factory.MessageFactory(_pool()).GetPrototype(descriptor)
    try:
        return kind.FromString(data)
    except message.DecodeError as error:
        raise problems.damaged("its table of event names cannot be read") from error
