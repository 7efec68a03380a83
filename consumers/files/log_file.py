"""One log as a stream of UTF-8 bytes, whatever its compression and encoding."""

import codecs
import io
import select
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from isal import igzip, igzip_lib

from streamnb.consumers.formats.decode import MAX_MESSAGE_BYTES
from streamnb.errors import StreamnbError
from streamnb.support.packing import split_messages, unpack

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_BYTES = 2**16
LARGEST_CHUNK = 2**18
_PATIENCE_SECONDS = 0.1
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_DAMAGE: tuple[Any, ...] = (EOFError, igzip.BadGzipFile, igzip_lib.IsalError, zstd.ZstdError)


@dataclass
class LogFile:
    """An open log gives its bytes as they are stored, decompressed, or as UTF-8."""

    name: str
    file: io.BufferedReader  # As stored, for formats that seek and for measuring progress.
    plain: io.BufferedReader  # Decompressed.
    encoding: str

    def text(self) -> tuple[bytes, Iterator[bytes]]:
        """Return the first bytes, from which to tell the format, and all bytes as they arrive."""
        chunks = self._chunks()
        if codecs.lookup(self.encoding).name != "utf-8":
            # A bad byte comes out as invalid UTF-8, so that only its row is rejected.
            texts = codecs.iterdecode(chunks, self.encoding, "surrogateescape")
            chunks = (text.encode(errors="surrogatepass") for text in texts)
        head = b""
        # A stream that trickles is judged on the lines that it has, rather than kept waiting.
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for chunk in chunks:
            head += chunk
            if len(head) > MAX_MESSAGE_BYTES or (
                b"\n" in head.lstrip() and (len(head) >= HEAD_BYTES or not self._ready_by(deadline))
            ):
                break
        head = head.removeprefix(codecs.BOM_UTF8)
        return head[: max(HEAD_BYTES, head.find(b"\n") + 1)], chain([head], chunks)

    def _chunks(self) -> Iterator[bytes]:
        read = 0
        while chunk := self.plain.read1(chunk_bytes(read)):
            read += len(chunk)
            yield chunk

    def _ready_by(self, deadline: float) -> bool:
        if self.file.seekable():
            return True
        return bool(select.select([self.file], [], [], max(0, deadline - time.monotonic()))[0])


@dataclass
class ItemsOrigin:
    """The origin of rows in a format without lines. They count from 1, and are shown as JSON."""

    file: str
    first_row: int
    messages: bytes

    @cached_property
    def _items(self) -> list[msgspec.Raw]:
        return split_messages(self.messages)

    def position(self, row: int) -> dict[str, Any]:
        return {"file": self.file, "row": self.first_row + row}

    def raw(self, row: int) -> bytes:
        try:
            return msgspec.json.encode(unpack(self._items[row]))
        except RecursionError:
            return bytes(self._items[row])


def chunk_bytes(read: int) -> int:
    """Return the size of the next chunk: small at first, so that learning starts soon."""
    return min(HEAD_BYTES + read // 2, LARGEST_CHUNK)  # Each batch has a fixed cost.


@contextmanager
def open_log(path: str, encoding: str) -> Iterator[LogFile]:
    """Open a file, or standard input for `-`."""
    name = "standard input" if path == "-" else path.encode(errors="backslashreplace").decode()
    with ExitStack() as stack:
        file: Any = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
        magic, plain = file.peek(4), file
        if magic.startswith(_GZIP):
            plain = stack.enter_context(igzip.open(file))  # type: ignore[no-untyped-call]
        elif magic.startswith(_ZSTD):
            plain = stack.enter_context(zstd.open(file))
        try:
            yield LogFile(name, file, plain, encoding)
        except _DAMAGE as error:
            raise StreamnbError(f"{name} is damaged or cut short: {error}") from None
        except UnicodeError as error:
            raise StreamnbError(f"{name} is not {encoding} ({error}); check --encoding") from None


def whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield blocks of whole lines, keeping of an oversize one only enough to show that it is."""
    pending = bytearray()
    for chunk in chunks:
        # A final \r may be half of a \r\n.
        end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
        if end:
            yield b"".join((pending, memoryview(chunk)[:end]))
            pending = bytearray(chunk[end:])
        elif len(pending) <= MAX_MESSAGE_BYTES:
            pending += chunk
    if pending:
        yield bytes(pending + b"\n")


def unreadable(row: bytes) -> str | None:
    """Return why a row cannot be read in any format, or None if it can."""
    if len(row) > MAX_MESSAGE_BYTES:
        return f"too large: over {MAX_MESSAGE_BYTES:,} bytes"
    with suppress(UnicodeDecodeError):
        # UTF-16 can pass for UTF-8, but every other byte of it is NUL.
        if row.decode().count("\0") * 3 <= len(row):
            return None
    return "invalid UTF-8; if the file is in another encoding, give --encoding"
