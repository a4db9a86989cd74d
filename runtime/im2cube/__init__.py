"""ONNX conv nets on the Atlas A2 NPU, on a strict simulator of it, or on the CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from im2cube.errors import Error

if TYPE_CHECKING:
    from im2cube import backend, ops
    from im2cube.preprocessor import preprocess
    from im2cube.session import Session

__all__ = ["Error", "Session", "backend", "ops", "preprocess"]
_MODULES = {"Session": "session", "preprocess": "preprocessor"}


def __getattr__(name: str) -> Any:
    # NumPy and ONNX load on first use, so that `im2cube --help` answers at once.
    if name in _MODULES:
        return getattr(import_module(f"im2cube.{_MODULES[name]}"), name)
    if name in __all__:
        return import_module(f"im2cube.{name}")
    raise AttributeError(f"module 'im2cube' has no attribute {name!r}")
