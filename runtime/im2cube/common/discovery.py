"""Finding what the modules of a package declare, so that no list has to name them."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any


def collect(package: str, name: str) -> list[Any]:
    """The items of the variable `name` in each module of the package that has one."""
    found = iter_modules(import_module(package).__path__, f"{package}.")
    return [item for module in found for item in getattr(import_module(module.name), name, ())]
