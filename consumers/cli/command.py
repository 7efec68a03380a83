"""Makes a command of a function that takes option dataclasses, with config file and variables."""

import dataclasses
import functools
import inspect
import tomllib
import typing
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from streamnb.consumers.cli.logs import start_logging
from streamnb.consumers.options.option import flag, option
from streamnb.errors import SettingsError

_known: set[str] = set()
"""This holds every option of every command, so that one config file can serve several."""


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


def _parameters(group: Any) -> list[inspect.Parameter]:
    hints, parameters = typing.get_type_hints(group), []
    for field in dataclasses.fields(group):
        hint, default = hints[field.name], field.default
        _known.add(field.name)
        if field.default_factory is not dataclasses.MISSING:
            default = field.default_factory()
        declaration = typer.Option(
            *field.metadata["flags"] or [flag(field.name)],
            help=field.metadata["help"],
            metavar=field.metadata["metavar"],
            envvar=f"STREAMNB_{field.name.upper()}",
            show_envvar=False,
            show_default=bool(default),
            callback=_read_config if field.name == "config" else None,
            is_eager=field.name == "config",
        )
        parameters.append(
            inspect.Parameter(
                field.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if default is dataclasses.MISSING else default,
                annotation=Annotated[hint, declaration],
            )
        )
    return parameters


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Give a function its flags, which win over `STREAMNB_*` variables and then `--config`."""
    own = inspect.signature(function, eval_str=True).parameters.values()
    groups = {p.name: p.annotation for p in own if dataclasses.is_dataclass(p.annotation)}
    plain = [p.replace(kind=p.KEYWORD_ONLY) for p in own if p.name not in groups]
    expanded = {group: _parameters(group) for group in (*groups.values(), GeneralOptions)}
    parameters = {p.name: p for p in plain + [p for group in expanded.values() for p in group]}

    @functools.wraps(function)
    def run(**values: Any) -> None:
        def filled(group: Any) -> Any:
            given = {p.name: values[p.name] for p in expanded[group]}
            return group(**{name: value for name, value in given.items() if value is not None})

        general = filled(GeneralOptions)
        start_logging(general.log_format, general.quiet)
        function(
            **{p.name: values[p.name] for p in plain},
            **{name: filled(group) for name, group in groups.items()},
        )

    run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    run.__annotations__ = {name: p.annotation for name, p in parameters.items()}
    del run.__wrapped__
    return run
