"""Flags that several commands take, declared once as the fields of a dataclass."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

from typer import Context

from im2cube.cli.paths import check_paths
from im2cube.deploy.manifest import default_options


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter, and hand the command the dataclass."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    own = inspect.signature(command).parameters
    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=Context)
    for name, parameter in {**own, "context": context}.items():
        if isinstance(group := parameter.annotation, type) and is_dataclass(group):
            groups[name] = group
            parameters += inspect.signature(group, eval_str=True).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def grouped(**values: Any) -> None:
        given = given_flags(values["context"] if "context" in own else values.pop("context"))
        compiled = default_options(values.get("model"))
        values |= {name: value for name, value in compiled.items() if name not in given}
        check_paths(values)
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    grouped.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    grouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return grouped


def given_flags(context: Context) -> set[str]:
    """The parameters that the command line names, even at their default values."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name for name, source in sources.items() if source and source.name != "DEFAULT"}
