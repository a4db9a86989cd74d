"""The operators that one loaded model may use: the built-in ones, and any that its caller adds.

An operator is declared in parts, each in the package that uses it:

    im2cube.graph.ops       ONNX_OPS        its importer, error bound and axes
    im2cube.reference.ops   REFERENCE_OPS   its NumPy function
    im2cube.a2.ops          LOWERINGS       its launches on the A2
    im2cube.cpu.ops         LOWERINGS       its layers on the CPU

A model, its nodes and its graphs all refer to the registry that it was loaded with. So a session
sees the operators of its own model, and never those of another.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from im2cube.common.discovery import collect
from im2cube.errors import InputError


class Registry:
    """Finds what operators declare. A package is imported only when it is first asked for.

    `outside` has further declarations by package name. They count as one more file of that
    package. To reach worker processes they must be picklable.
    """

    def __init__(self, outside: Mapping[str, Iterable[Any]] = {}) -> None:
        self._outside = {package: tuple(items) for package, items in outside.items()}
        self._declared: dict[str, Sequence[Any]] = {}
        self._by_op_type: dict[str, Mapping[str, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the outside declarations: another process finds the built-in ones itself."""
        return Registry, (self._outside,)

    def declared(self, package: str, variable: str) -> Sequence[Any]:
        """The items of `variable` in each of the package's files, and then the outside ones."""
        if package not in self._declared:
            self._declared[package] = (*collect(package, variable), *self._outside.get(package, ()))
        return self._declared[package]

    def by_op_type(self, package: str, variable: str) -> Mapping[str, Any]:
        """The package's declarations by their `op_type`, which not even two domains may share."""
        if package not in self._by_op_type:
            found: dict[str, Any] = {}
            for each in self.declared(package, variable):
                if found.setdefault(each.op_type, each) is not each:
                    raise InputError(f"there is already an operator named {each.op_type}")
            self._by_op_type[package] = found
        return self._by_op_type[package]
