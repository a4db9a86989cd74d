"""ONNX's backend interface. This module can be given to `onnx.backend.test.BackendTest`.

ONNX's device "CPU" means this machine, and is im2cube's "auto". im2cube's own device names work
too, and further keyword arguments are `Session`'s.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend import base

from im2cube.common.options import CHOICES
from im2cube.errors import InputError, ModelError
from im2cube.graph.load import load_model
from im2cube.model import DOMAIN, DOMAIN_VERSION
from im2cube.model.feeds import as_array
from im2cube.npu import card_present
from im2cube.session import Session

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session
        self._inputs = [value.name for value in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [v.name for v in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or one array. Index the result either way."""
        return self._outputs(*self.session.run(None, _by_name(self._inputs, inputs)))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return card_present() if device == "npu" else device in ("CPU", *CHOICES["device"])

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            load_model(model)
        except ModelError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        # ONNX's test runner also passes its tolerances here.
        known = inspect.signature(Session).parameters
        options = {name: value for name, value in kwargs.items() if name in known}
        return BackendRep(Session(model, "auto" if device == "CPU" else device, **options))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        prepared = cls.prepare(model, device, **kwargs)
        with prepared.session:
            return prepared.run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` defaults to the newest."""
        helper = onnx.helper
        given = _by_name([name for name in node.input if name], inputs)
        feeds = {name: as_array(name, value) for name, value in given.items()}
        values = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid(DOMAIN, DOMAIN_VERSION)]
        graph = helper.make_graph([node], node.op_type, values, outputs)
        model = helper.make_model(graph, opset_imports=opsets)
        return cls.run_model(model, feeds, device, **kwargs)


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise InputError(f"expected {len(names)} inputs, {list(names)}; got {len(values)}")
    return dict(zip(names, values, strict=True))


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
