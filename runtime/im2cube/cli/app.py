"""The commands, their groups of flags, and how errors become messages and exit statuses."""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from im2cube.cli.bench import bench
from im2cube.cli.compile import compile_model
from im2cube.cli.demo import demo
from im2cube.cli.doctor import doctor
from im2cube.cli.eval import evaluate, with_ray_address
from im2cube.cli.inspect import inspect
from im2cube.cli.models import export, models
from im2cube.cli.output import tell
from im2cube.cli.paths import check_paths
from im2cube.cli.quantize import quantize
from im2cube.cli.run import run
from im2cube.cli.serve import serve
from im2cube.cli.validate import validate
from im2cube.common.wording import printable
from im2cube.errors import Error

# In the order that `--help` lists them.
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo,
    "run": run,
    "validate": validate,
    "bench": bench,
    "eval": evaluate,
    "inspect": inspect,
    "quantize": quantize,
    "compile": compile_model,
    "serve": serve,
    "models": models,
    "export": export,
    "doctor": doctor,
}
BAD_INPUT = 2
CLOSED_PIPE = 141  # as a shell reports SIGPIPE
_NAMED = "named"  # a group's field for the flags that the command line names, even at a default


def main(args: Sequence[str] | None = None) -> None:
    """Run one command and exit: 0 if all is well, 1 if a check failed, 2 on bad input."""
    args = sys.argv[1:] if args is None else args
    # Python gives None for a stream that the shell closed.
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: tell(printable(f"warning: {message}"))
        # Pillow warns about a phone's 108-megapixel photos. Its hard limit still applies.
        warnings.filterwarnings("ignore", "Image size .* decompression bomb")
        try:
            _app()(with_ray_address(args), prog_name="im2cube")
        except Error as error:
            _refuse(str(error))
        except MemoryError as error:
            _refuse(f"out of memory. {error}")
        except OSError as error:
            cause = error.strerror or str(error)
            _refuse(printable(f"{error.filename}: {cause}") if error.filename else cause)
        except SystemExit as stop:
            # Typer ends with 1 on a closed pipe, which here would say that a check failed.
            if isinstance(stop.__context__, BrokenPipeError):
                sys.exit(CLOSED_PIPE)
            raise


def _refuse(cause: str) -> NoReturn:
    with suppress(OSError):
        tell(f"error: {cause}")
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again at exit, and change the status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(BAD_INPUT)


def _app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_im2cube)
    for name, command in COMMANDS.items():
        app.command(name)(with_flag_groups(command))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"im2cube {version('im2cube')}")
        raise typer.Exit


def _im2cube(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run ONNX conv nets on the Atlas A2 NPU, on a strict simulator of it, or on the CPU."""


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter, and hand the command the dataclass."""
    groups: dict[str, Any] = {}
    parameters = [Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context)]
    for name, parameter in signature(command).parameters.items():
        if isinstance(group := parameter.annotation, type) and is_dataclass(group):
            groups[name] = group
            flags = signature(group, eval_str=True).parameters.values()
            parameters += [flag for flag in flags if flag.name != _NAMED]
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def grouped(context: typer.Context, **values: Any) -> None:
        check_paths(values)
        flags = {**values, _NAMED: _named_flags(context)}
        for name, group in groups.items():
            members = {field.name: flags[field.name] for field in fields(group)}
            values = {key: value for key, value in values.items() if key not in members}
            values[name] = group(**members)
        command(**values)

    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    grouped.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    grouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return grouped


def _named_flags(context: typer.Context) -> frozenset[str]:
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return frozenset(name for name, each in sources.items() if each and each.name != "DEFAULT")
