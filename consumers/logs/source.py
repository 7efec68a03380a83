"""One log as a stream of UTF-8 bytes, whatever its compression and encoding."""

import codecs
import io
import select
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, cast

from isal import igzip, isal_zlib

from streamnb.errors import StreamnbError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK_BYTES = 2**18
HEAD_BYTES = 2**16
_PATIENCE_SECONDS = 0.1
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


@dataclass
class Source:
    name: str
    file: io.BufferedReader
    """As stored, for formats that seek and for measuring progress."""
    plain: io.BufferedIOBase
    """Decompressed."""
    encoding: str

    def text(self) -> tuple[bytes, Iterator[bytes]]:
        """The first bytes, from which to tell the layout, and all the bytes as they arrive."""
        chunks = iter(lambda: self.plain.read1(CHUNK_BYTES), b"")
        if codecs.lookup(self.encoding).name != "utf-8":
            chunks = _as_utf8(chunks, self.encoding)
        head = b""
        # A stream that trickles is judged on the lines that it has, rather than kept waiting.
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for chunk in chunks:
            head += chunk
            if len(head) >= HEAD_BYTES or (b"\n" in head and not self._ready_by(deadline)):
                break
        head = head.removeprefix(codecs.BOM_UTF8)
        return head[:HEAD_BYTES], chain([head], chunks)

    def _ready_by(self, deadline: float) -> bool:
        if self.file.seekable():
            return True
        return bool(select.select([self.file], [], [], max(0, deadline - time.monotonic()))[0])


@contextmanager
def open_source(path: str, encoding: str) -> Iterator[Source]:
    """Open a file, or standard input for `-`."""
    name = "standard input" if path == "-" else path
    with ExitStack() as stack:
        stored = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
        file = cast(io.BufferedReader, stored)
        magic = _peek(file)
        plain: Any = file
        if magic.startswith(_GZIP):
            plain = stack.enter_context(igzip.open(file))  # type: ignore[no-untyped-call]
        elif magic.startswith(_ZSTD):
            plain = stack.enter_context(zstd.open(file))
        try:
            yield Source(name, file, plain, encoding)
        except (EOFError, igzip.BadGzipFile, isal_zlib.error, zstd.ZstdError) as error:
            raise StreamnbError(f"{name} is damaged or cut short: {error}") from None
        except UnicodeError as error:
            raise StreamnbError(f"{name} is not {encoding} ({error}); check --encoding") from None


def _peek(file: io.BufferedReader) -> bytes:
    if not file.seekable():
        return file.peek(4)
    magic = file.read(4)
    file.seek(-len(magic), io.SEEK_CUR)
    return magic


def _as_utf8(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    # A bad byte comes out as invalid UTF-8, so that only its row is rejected.
    for text in codecs.iterdecode(chunks, encoding, "surrogateescape"):
        yield text.encode(errors="surrogatepass")
