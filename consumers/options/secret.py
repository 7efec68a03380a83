"""Secrets come from the environment or a file, never from the command line."""

import os
from pathlib import Path

from streamnb.errors import SettingsError


def read_secret(variable: str, path: Path | None) -> bytes | None:
    """Return the file's contents if one is named, or else the variable's."""
    if path is None:
        return os.fsencode(os.environ.get(variable, "")).strip() or None
    if not (secret := read_setting(path).strip()):
        raise SettingsError(f"{path} is empty")
    return secret.encode()


def read_setting(path: Path | str, whose: str = "") -> str:
    """Return the text of a file that holds one setting. `whose` begins any error."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingsError(f"{whose}cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise SettingsError(f"{whose}{path} is not UTF-8 text") from None
