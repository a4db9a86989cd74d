"""Flags that several commands take, declared once as the fields of a dataclass."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

from typer import Context

from im2cube.cli.paths import check_paths

_NAMED = "named"  # a group's field for the flags that the command line names, even at a default


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter, and hand the command the dataclass."""
    groups: dict[str, Any] = {}
    parameters = [inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=Context)]
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(group := parameter.annotation, type) and is_dataclass(group):
            groups[name] = group
            flags = inspect.signature(group, eval_str=True).parameters.values()
            parameters += [flag for flag in flags if flag.name != _NAMED]
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def grouped(context: Context, **values: Any) -> None:
        check_paths(values)
        flags = {**values, _NAMED: _named_flags(context)}
        for name, group in groups.items():
            members = {field.name: flags[field.name] for field in fields(group)}
            values = {key: value for key, value in values.items() if key not in members}
            values[name] = group(**members)
        command(**values)

    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    grouped.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    grouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return grouped


def _named_flags(context: Context) -> frozenset[str]:
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return frozenset(name for name, each in sources.items() if each and each.name != "DEFAULT")
