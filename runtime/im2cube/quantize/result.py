"""What `quantize` returns."""

from dataclasses import asdict, dataclass, field
from typing import Any

from onnx import ModelProto


@dataclass(frozen=True)
class OutputError:
    """One output of the quantized model, against the float model's."""

    name: str
    relative_l2: float
    snr_db: float
    same_top_class: float | None  # the share of items, if the output is a classifier's


@dataclass(frozen=True)
class LayerError:
    """What one layer's weights and quantizer cost, with all the other layers in float."""

    node: str
    operator: str
    snr_db: float  # of its own result
    saturated: float  # the share of its values that lie outside its range
    output_error: float  # the largest relative L2 error that it gives an output of the model


@dataclass(frozen=True)
class Quantized:
    model: ModelProto = field(repr=False)
    inputs: int  # how many the ranges come from
    measured_inputs: int  # how many of those the errors come from
    quantized: tuple[str, ...]  # the nodes whose weights are now 8-bit
    kept_float: tuple[str, ...]  # and the other nodes with weights
    outputs: tuple[OutputError, ...]
    layers: tuple[LayerError, ...]  # the most sensitive first

    def as_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        return {
            "inputs": self.inputs,
            "measured_inputs": self.measured_inputs,
            "quantized": self.quantized,
            "kept_float": self.kept_float,
            "outputs": [asdict(each) for each in self.outputs],
            "layers": [asdict(each) for each in self.layers],
        }
