"""Unpack gzip data and the members of archives, within the limits on size."""

import gzip
import tempfile
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from tfdata_doctor.trace import limits, problems

GZIP_MAGIC = b"\x1f\x8b"
HEAD_BYTES = 4096
PIECE_BYTES = 1 << 20


def head(file: BinaryIO) -> bytes:
    """How the file's contents begin, unzipped if they can be."""
    file.seek(0)
    first = file.read(HEAD_BYTES)
    try:
        return zlib.decompressobj(wbits=31).decompress(first, HEAD_BYTES)
    except zlib.error:
        return first


def is_gzip(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(2) == GZIP_MAGIC


def pieces(file: BinaryIO, advance: Callable[[float], None] = lambda share: None) -> Iterator[bytes]:
    """The file's contents, unzipped."""
    source = gzip.GzipFile(fileobj=file, mode="rb") if is_gzip(file) else file
    size = file.seek(0, 2)
    done = file.seek(0)
    try:
        for piece in within_limits(source.read, size):
            advance((file.tell() - done) / size)
            done = file.tell()
            yield piece
    except EOFError as error:
        raise problems.cut_short() from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise problems.damaged("its gzip data is corrupt") from error


def within_limits(read: Callable[[int], bytes], packed_bytes: int) -> Iterator[bytes]:
    allowed = min(limits.FILE_BYTES, max(limits.GZIP_FREE_BYTES, packed_bytes * limits.GZIP_EXPANSION))
    expanded = 0
    while piece := read(PIECE_BYTES):
        if (expanded := expanded + len(piece)) > allowed:
            raise problems.over_limit(f"compressed data that expands to more than {allowed >> 20} MiB")
        yield piece


def on_disk(contents: Iterator[bytes]) -> BinaryIO:
    """A nameless temporary file. The readers seek, and a compressed stream would start over each time."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.raw.name = "unpacked"  # type: ignore[attr-defined]  # It is a number, and fsspec wants text.
    try:
        file.writelines(contents)
        file.seek(0)
    except BaseException:
        file.close()
        raise
    return file
