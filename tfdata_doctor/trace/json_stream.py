"""Yield the events of a Chrome trace one at a time, so that its text is never held whole."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from tfdata_doctor.trace import limits, problems

GZIP_MAGIC = b"\x1f\x8b"
PIECE_BYTES = 1 << 20
PYTORCH_KEYS = ("deviceProperties", "distributedInfo")
_SPACE = re.compile(r"[ \t\r\n]*")
_SEPARATORS = re.compile(r"[ \t\r\n,]*")


def text_pieces(file: BinaryIO, advance: Callable[[int], None]) -> Iterator[str]:
    """The file's text, unzipped, in whichever Unicode encoding it was saved."""
    size = file.seek(0, 2)
    file.seek(0)
    zipped = file.read(2) == GZIP_MAGIC
    file.seek(0)
    source = gzip.GzipFile(fileobj=file) if zipped else file
    allowed = min(limits.FILE_BYTES, max(limits.GZIP_FREE_BYTES, size * limits.GZIP_EXPANSION))
    decoder, expanded, done = None, 0, 0
    try:
        while data := source.read(PIECE_BYTES):
            expanded += len(data)
            if expanded > allowed:
                raise problems.over_limit(f"gzip data that expands to more than {allowed >> 20} MiB")
            decoder = decoder or codecs.getincrementaldecoder(json.detect_encoding(data))("replace")
            advance(file.tell() - done)
            done = file.tell()
            yield decoder.decode(data)
    except EOFError as error:
        raise problems.cut_short() from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise problems.damaged("its gzip data is corrupt") from error
    except UnicodeError as error:
        raise problems.damaged("it is not text") from error


class EventStream:
    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._text, self._at = "", 0
        self._decode = json.JSONDecoder(strict=False).raw_decode
        self.from_pytorch = False

    def __iter__(self) -> Iterator[Any]:
        opening = self._peek(_SPACE)
        if opening == "[":
            yield from self._array(may_be_open=True)  # The format lets a bare array end unclosed.
        elif opening == "{":
            yield from self._object()
        else:
            raise problems.damaged("it is neither an xplane nor a Chrome trace")
        for _ in self._pieces:  # gzip checks its sum at the end
            pass

    def _object(self) -> Iterator[Any]:
        self._at += 1
        has_events = False
        while self._peek(_SEPARATORS) != "}":
            key = self._value()
            if (colon := self._peek(_SPACE)) != ":":
                raise problems.damaged("it is not valid JSON") if colon else problems.cut_short()
            self._at += 1
            self.from_pytorch |= key in PYTORCH_KEYS
            if self._peek(_SPACE) == "[" and key == "traceEvents":
                has_events = True
                yield from self._array(may_be_open=False)
            else:
                self._value()
        if not has_events:
            raise problems.UnusableTraceError(
                "this JSON has no traceEvents, so it is not a trace. Give the profiler's logdir instead."
            )

    def _array(self, may_be_open: bool) -> Iterator[Any]:
        self._at += 1
        while (following := self._peek(_SEPARATORS)) != "]":
            if not following and may_be_open:
                return
            yield self._value()
        self._at += 1

    def _refill(self) -> bool:
        piece = next(self._pieces, None)
        if piece is not None:
            self._text, self._at = self._text[self._at :] + piece, 0
        return piece is not None

    def _peek(self, skipped: re.Pattern[str]) -> str:
        """The next character after any that `skipped` matches, or "" at the end."""
        while True:
            match = skipped.match(self._text, self._at)
            self._at = match.end() if match else self._at
            if self._at < len(self._text) or not self._refill():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # An error near the end, or in an open string, may only mean that more text is needed.
                if error.pos < len(self._text) - 16 and not error.msg.startswith("Unterminated"):
                    raise problems.damaged("it is not valid JSON") from error
                if len(self._text) - self._at > limits.VALUE_BYTES:
                    raise problems.over_limit(
                        f"a value of more than {limits.VALUE_BYTES >> 20} MiB"
                    ) from error
                if not self._refill():
                    raise problems.cut_short() from error
            except RecursionError as error:
                raise problems.over_limit(f"JSON nested more than {limits.JSON_NESTING} deep") from error
            except ValueError as error:
                raise problems.damaged("a number is too long") from error
            else:
                # A number at the very end may go on in the next piece.
                if isinstance(value, dict) or end < len(self._text) - 16 or not self._refill():
                    self._at = end
                    return value
