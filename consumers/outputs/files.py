"""The files that a command writes."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from streamnb.consumers.options.option import flag
from streamnb.errors import SettingsError
from streamnb.support.files import replacing

STANDARD_OUTPUT = Path("-")


def check_outputs(paths: Mapping[str, Path], logs: list[str], others: Mapping[Path, str]) -> None:
    """Refuse an output that is one of `logs`, another output, or one that `others` describes."""
    taken = {Path(log).resolve(): "a log being read" for log in logs if log != "-"}
    taken |= {path.resolve(): what for path, what in others.items()}
    for name, path in paths.items():
        if path.resolve() in taken and not path.is_char_device():
            raise SettingsError(f"{flag(name)} {path} is {taken[path.resolve()]}")
        taken[path.resolve()] = f"where {flag(name)} goes"


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    if path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        with path.open("wb") as file:
            yield file
    else:
        with replacing(path.resolve() if path.is_symlink() else path) as file:
            yield file
