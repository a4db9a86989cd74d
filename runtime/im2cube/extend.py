"""Operators from outside the package: a user's Ascend C kernel, with its meaning in NumPy."""

import hashlib
import marshal
import os
import runpy
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from numbers import Real
from pathlib import Path
from traceback import extract_tb
from typing import Any, NamedTuple

import numpy as np

from im2cube.a2.target.user_kernel import read_sources
from im2cube.common.arrays import FLOAT32, Array, DType, is_float
from im2cube.common.options import switch, whole_number
from im2cube.errors import InputError, ModelError
from im2cube.graph import Imported, OnnxOp
from im2cube.graph.axes import all_axes
from im2cube.graph.load import load_model
from im2cube.graph.ops.user import Call, UserOperator
from im2cube.graph.registry import onnx_op
from im2cube.graph.rounding import MEASURED, Bound, ErrorBound, NodeRun, peak
from im2cube.model import DOMAIN, Model, NodeContext, Registry, Tensor, with_nested
from im2cube.reference.ops import ReferenceOp

__all__ = ["CustomOp", "Launch"]


class Launch:
    """A kernel's name, its number of blocks, and the arguments that follow its tensors.

    Those are `int`, ctypes values or structures, or NumPy arrays for constant tables.
    """

    def __init__(self, kernel: str, blocks: int, *arguments: Any) -> None:
        if not isinstance(kernel, str):
            raise InputError(f"a Launch starts with the kernel's name; got {kernel!r}")
        self.kernel, self.blocks = kernel, whole_number("blocks", blocks, 1)
        self.arguments = arguments


class TensorInfo(NamedTuple):
    """What `launch`, `shapes` and `workspace` are told of each input."""

    shape: tuple[int, ...]
    size: int
    dtype: DType


@dataclass(frozen=True, eq=False)
class CustomOp:
    """An ONNX operator that a kernel of yours computes.

    Each function takes the node's inputs in order, and its attributes by name. The kernel gets a
    pointer to each input, to each output, to any workspace, and then the `Launch`'s arguments.

    source: the `.asc` file; a relative path is looked for beside the calling file first.
    reference: takes arrays, and returns the output or a tuple of them.
    launch: takes objects with `shape`, `size` and `dtype`, and returns a `Launch`.
    shapes: takes the same, and returns the output's shape or a list of shapes. Without it,
        `reference` is called on zeros.
    tolerance: the error that `validate` allows, as a share of the largest expected magnitude.
    workspace: bytes of global memory to work in, or a function like `launch` that gives them.
    auto_sync: let `bisheng` add its flags and barriers, as it does by default.
    """

    domain: str
    op_type: str
    source: str | os.PathLike[str]
    reference: Callable[..., Any]
    launch: Callable[..., Launch]
    _: KW_ONLY
    shapes: Callable[..., Any] | None = None
    tolerance: float | None = None
    workspace: int | Callable[..., int] | None = None
    auto_sync: bool = True
    # The file whose OPERATORS it is from, and its place there.
    _origin: list[tuple[Path, int]] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("domain", "op_type"):
            if not isinstance(value := getattr(self, name), str) or not value:
                raise InputError(f"a CustomOp's {name} must be a name; got {value!r}")
        if self.domain in ("ai.onnx", DOMAIN):
            raise InputError(f"the domain {self.domain} is taken; give {self.op_type} your own")
        for name in ("reference", "launch", *["shapes"] * (self.shapes is not None)):
            if not callable(value := getattr(self, name)):
                raise InputError(f"{name} must be a function; got {value!r}")
        limit = self.tolerance
        if limit is not None and not (isinstance(limit, Real) and 0 <= limit < np.inf):
            raise InputError(f"tolerance must be a number from 0; got {limit!r}")
        if not isinstance(self.source, str | os.PathLike):
            raise InputError(f"source must be the path of an .asc file; got {self.source!r}")
        switch("auto_sync", self.auto_sync)
        beside = Path(sys._getframe(2).f_globals.get("__file__") or "").parent / self.source
        source = beside if beside.is_file() else Path(self.source)
        object.__setattr__(self, "source", source.absolute())

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Another process runs the operator's file again, since a lambda cannot be pickled."""
        return (_from_file, self._origin[0]) if self._origin else super().__reduce_ex__(protocol)


def read_operators(path: str | os.PathLike[str]) -> tuple[CustomOp, ...]:
    """Runs a Python file, and returns its `OPERATORS`. It may import the files beside it."""
    file = Path(path).absolute()
    if not file.is_file():
        raise InputError(f"cannot read the operators in {path}: there is no such file")
    sys.path.insert(0, str(file.parent))
    try:
        names = runpy.run_path(str(file), run_name=file.stem)
    except Exception as error:
        raise InputError(f"{path} fails: {_described(error)}") from error
    finally:
        sys.path.remove(str(file.parent))
    if "OPERATORS" not in names:
        raise InputError(f"{path} must define OPERATORS, a list of CustomOp")
    operators = _checked(names["OPERATORS"], f"OPERATORS in {path}")
    for index, each in enumerate(operators):
        each._origin[:] = [(file, index)]
    return operators


def load_with(operators: Iterable[CustomOp], source: Any, *, check_shapes: bool = True) -> Model:
    """Loads a model that may use these operators, as `load_model` does."""
    declared: dict[str, DType] = {}
    bound = [_Bound(each, declared) for each in _checked(operators, "operators")]
    registry = Registry(
        {
            "im2cube.graph.ops": [each.onnx_op() for each in bound],
            "im2cube.reference.ops": [
                ReferenceOp(each.op.op_type, each.evaluate, is_arithmetic=False) for each in bound
            ],
        }
    )
    model = load_model(source, check_shapes=check_shapes, registry=registry)
    declared.update((each.name, each.dtype) for each in model.outputs)
    return model


def operators_of(model: Model) -> tuple[CustomOp, ...]:
    """The user's operators that a loaded model's nodes use."""
    found = (onnx_op(node) for node in with_nested(model.nodes))
    return tuple(dict.fromkeys(op.custom for op in found if isinstance(op, _UserOnnxOp)))


def fingerprint(op: CustomOp) -> str:
    """A digest that changes with an operator's kernel, its headers and its Python."""
    source = Path(op.source)
    digest = hashlib.sha256(read_sources(source)[1].encode() if source.is_file() else b"")
    if op._origin:
        digest.update(op._origin[0][0].read_bytes())
    else:
        codes = (getattr(each, "__code__", None) for each in (op.reference, op.launch))
        digest.update(marshal.dumps(tuple(codes), 2))
    return digest.hexdigest()


def _from_file(file: Path, index: int) -> CustomOp:
    return read_operators(file)[index]


def _checked(operators: Any, what: str) -> tuple[CustomOp, ...]:
    is_list = isinstance(operators, Iterable) and not isinstance(operators, str)
    listed = tuple(operators) if is_list else (None,)
    if not all(isinstance(each, CustomOp) for each in listed):
        raise InputError(f"{what} must be a list of CustomOp; got {operators!r}")
    return tuple(dict.fromkeys(listed))


def _described(error: Exception) -> str:
    """An exception of the user's code, with the last of the user's lines that led to it."""
    own = (str(Path(__file__).parent), str(Path(np.__file__).parent), "<frozen", runpy.__file__)
    frames = [each for each in extract_tb(error.__traceback__) if not each.filename.startswith(own)]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {error}"


@dataclass(frozen=True, kw_only=True)
class _UserOnnxOp(OnnxOp):
    custom: CustomOp


@dataclass(frozen=True)
class _Outputs(Imported):
    """An import whose outputs may differ in type."""

    results: Sequence[Tensor] = ()

    def tensors(self, context: NodeContext) -> dict[str, Tensor]:
        pairs = zip(context.node.outputs, self.results, strict=True)
        return {name: tensor for name, tensor in pairs if name}


@dataclass(frozen=True)
class _Bound:
    """An operator in one model, whose outputs have the `declared` types."""

    op: CustomOp
    declared: Mapping[str, DType]

    def onnx_op(self) -> OnnxOp:
        op = self.op
        own = MEASURED.own if op.tolerance is None else partial(_share_of_peak, op.tolerance)
        bound = ErrorBound(own, covers_inputs=True)
        return _UserOnnxOp(op.op_type, all_axes, bound, self.imported, domain=op.domain, custom=op)

    def imported(self, context: NodeContext) -> Imported:
        inputs = context.node.inputs
        if (shapes := self._given_shapes(context)) is None:
            zeros = {name: np.zeros(t.shape, t.dtype) for name, t in _inputs(context).items()}
            known = {name: context.constants.get(name, zero) for name, zero in zeros.items()}
            arrays = self.evaluate(replace(context, constants=known))
            results = tuple(Tensor(each.shape, each.dtype) for each in arrays)
        else:
            types = (self._type(context, name, None) for name in context.node.outputs)
            results = tuple(map(Tensor, shapes, types))
        if any(each.dtype.hasobject for each in (*_inputs(context).values(), *results)):
            raise ModelError("a kernel takes only tensors of numbers")
        present = tuple(index for index, name in enumerate(inputs) if name)
        call = partial(self._call_of, replace(context, tensors=_inputs(context), constants={}))
        tolerance = self.op.tolerance or 0.0
        op = UserOperator(self.op.op_type, call, tuple(map(bool, inputs)), results, tolerance)
        return _Outputs(op, [each.shape for each in results], present, results=results)

    def evaluate(self, context: NodeContext) -> list[Array]:
        """The outputs by the user's reference, which is given 16-bit floats as float32."""
        arrays = [_lent(context.constants[name]) if name else None for name in context.node.inputs]
        result = self._ask("reference", context, arrays)
        listed = list(result) if isinstance(result, tuple | list) else [result]
        if not all(isinstance(each, np.ndarray | np.generic | int | float) for each in listed):
            raise ModelError(f"its reference must return arrays; got {result!r}")
        _check_count("reference", listed, context)
        shapes = [np.shape(each) for each in listed]
        if (given := self._given_shapes(context)) not in (None, shapes):
            raise ModelError(f"its reference gives the shapes {shapes}, but `shapes` says {given}")
        return [
            np.array(each, self._type(context, name, None if given else np.asarray(each).dtype))
            for name, each in zip(context.node.outputs, listed, strict=True)
        ]

    def _type(self, context: NodeContext, output: str, returned: DType | None) -> DType:
        """An output's type: as the model declares it, or else the first float input's for a float.

        `validate` asks for float64 results by giving float64 inputs.
        """
        types = [each.dtype for each in _inputs(context).values()]
        usual = next(filter(is_float, types), FLOAT32 if returned is not None else types[0])
        own = usual if returned is None or is_float(returned) else returned
        dtype = self.declared.get(output, own)
        return usual if usual == np.float64 and is_float(dtype) else dtype

    def _given_shapes(self, context: NodeContext) -> list[tuple[int, ...]] | None:
        if self.op.shapes is None:
            return None
        given = self._ask("shapes", context)
        try:
            is_one = all(isinstance(size, int | np.integer) for size in given)
            listed = [given] if is_one else given
            shapes = [tuple(whole_number("a size", size, 0) for size in each) for each in listed]
        except TypeError:
            raise ModelError(f"`shapes` must return a shape or a list; got {given!r}") from None
        _check_count("shapes", shapes, context)
        return shapes

    def _call_of(self, context: NodeContext) -> Call:
        op = self.op
        if not isinstance(launch := self._ask("launch", context), Launch):
            raise ModelError(f"its launch must return a Launch; got {launch!r}")
        room = self._ask("workspace", context) if callable(op.workspace) else op.workspace
        room = None if op.workspace is None else whole_number("workspace", room, 0)
        values = launch.kernel, launch.blocks, launch.arguments
        return Call(Path(op.source), *values, room, bool(op.auto_sync))

    def _ask(self, name: str, context: NodeContext, inputs: Sequence[Any] | None = None) -> Any:
        """Calls one of the user's functions; by default with a `TensorInfo` for each input."""
        if inputs is None:
            known = _inputs(context)
            infos = {n: TensorInfo(t.shape, t.size, t.dtype) for n, t in known.items()}
            inputs = [infos.get(each) for each in context.node.inputs]
        try:
            return getattr(self.op, name)(*inputs, **context.node.attributes)
        except Exception as error:
            raise ModelError(f"its {name} raises {_described(error)}") from error


def _inputs(context: NodeContext) -> dict[str, Tensor]:
    return {name: context.tensors[name] for name in context.node.inputs if name}


def _lent(array: Array) -> Array:
    """A copy for the user's function, which may then change it."""
    return array.astype(FLOAT32 if is_float(array.dtype) and array.itemsize < 4 else array.dtype)


def _check_count(name: str, results: Sequence[Any], context: NodeContext) -> None:
    if len(results) != len(context.node.outputs):
        raise ModelError(
            f"it has {len(context.node.outputs)} outputs, and its {name} returns {len(results)}"
        )


def _share_of_peak(tolerance: float, run: NodeRun) -> Bound:
    return tolerance * peak(run.result)
