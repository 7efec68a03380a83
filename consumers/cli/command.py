"""Every command takes options from flags, variables or a config file, and logs in the same way."""

import dataclasses
import json
import logging
import sys
import tomllib
import typing
from collections.abc import Callable
from dataclasses import MISSING, dataclass
from datetime import UTC, datetime
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from streamnb.consumers.options.option import flag, option
from streamnb.consumers.outputs.terminal import printable
from streamnb.errors import SettingsError
from streamnb.support.log import log

_known: set[str] = set()  # Every command's options, so that one config file can serve several.


@dataclass
class GeneralOptions:
    """The options that every command has."""

    config: Path | None = option(None, "Read options from this TOML file.", metavar="FILE")
    log_format: Literal["text", "json"] = option("text", "Of the logs on standard error.")
    quiet: bool = option(False, "Log only warnings and errors.")


def _read_config(context: typer.Context, path: Path | None) -> Path | None:
    if path is None:
        return None
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SettingsError(f"{path}: {error}") from None
    repeatable = {parameter.name for parameter in context.command.params if parameter.multiple}
    defaults: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in _known:
            raise SettingsError(f"{path}: there is no option {key!r}")
        if isinstance(value, dict):
            value = [f"{left}={_spelled(right)}" for left, right in value.items()]
        items = [_spelled(item) for item in (value if isinstance(value, list) else [value])]
        defaults[name] = items if name in repeatable else ",".join(items)
    context.default_map = defaults
    return path


def _spelled(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parameter(name: str, hint: Any, field: dataclasses.Field[Any]) -> Parameter:
    """Return the parameter by which typer knows an option."""
    _known.add(name)
    default = field.default if field.default_factory is MISSING else field.default_factory()
    declaration = typer.Option(
        *field.metadata["flags"] or [flag(name)],
        help=field.metadata["help"],
        metavar=field.metadata["metavar"],
        envvar=f"STREAMNB_{name.upper()}",
        show_envvar=False,
        show_default=bool(default),
        callback=_read_config if name == "config" else None,
        is_eager=name == "config",
    )
    default = Parameter.empty if default is MISSING else default
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[hint, declaration]
    )


def _expanded(name: str, hint: Any, default: Any = None) -> list[Parameter]:
    """Return what typer is shown for a group of options, a single option or an argument."""
    if dataclasses.is_dataclass(hint):
        hints = typing.get_type_hints(hint)
        return [_parameter(f.name, hints[f.name], f) for f in dataclasses.fields(hint)]
    if isinstance(default, dataclasses.Field):
        return [_parameter(name, hint, default)]
    return [Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint)]


def _filled(name: str, hint: Any, values: dict[str, Any]) -> Any:
    """Return a parameter's value, which for a group of options is made of several."""
    if not (isinstance(hint, type) and dataclasses.is_dataclass(hint)):
        return values[name]
    return hint(**{field.name: values[field.name] for field in dataclasses.fields(hint)})


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Give a function its flags, which win over `STREAMNB_*` variables and then `--config`.

    Each parameter is a dataclass of options, a single `option(...)`, or one of typer's arguments.
    """
    own = signature(function).parameters.values()
    shown = [each for p in own for each in _expanded(p.name, p.annotation, p.default)]
    parameters = {p.name: p for p in shown + _expanded("general", GeneralOptions)}

    def run(**values: Any) -> None:
        start_logging(values["log_format"], values["quiet"])
        function(**{p.name: _filled(p.name, p.annotation, values) for p in own})

    run.__signature__ = Signature(list(parameters.values()))  # type: ignore[attr-defined]
    run.__annotations__ = {name: p.annotation for name, p in parameters.items()}
    return run


class _Handler(logging.Handler):
    """Writes each log record as one line on standard error."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        message, level = record.getMessage(), record.levelname.lower()
        if self._as_json:
            moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            entry = {"time": moment, "level": level, "message": message}
            line = json.dumps(entry | getattr(record, "data", {}), default=str)
        else:
            line = "error: " * (record.levelno >= logging.ERROR) + printable(message)
        # Looked up each time, because a progress bar replaces it.
        print(line, file=sys.stderr, flush=True)


def start_logging(log_format: str = "text", quiet: bool = False) -> None:
    """Send the logs to standard error. A record's `data` extra adds keys to its JSON."""
    log.handlers = [_Handler(log_format == "json")]
    log.setLevel(logging.WARNING if quiet else logging.INFO)
