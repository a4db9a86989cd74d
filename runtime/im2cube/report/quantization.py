"""The tables of what quantization costs, shared by the terminal, the page and notebooks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from im2cube.report import text
from im2cube.report.columns import ColumnOf, Table
from im2cube.validate.result import QuantizationCost

if TYPE_CHECKING:
    from im2cube.quantize import LayerError, Quantized

_SHOWN = 5
_COST_COLUMNS: list[ColumnOf[QuantizationCost]] = [
    ColumnOf("layer", "its ONNX node", lambda x: x.node, numeric=False),
    ColumnOf("own SNR, dB", "from exact inputs", lambda x: x.own_snr_db, "{:.1f}".format),
    ColumnOf("SNR, dB", "with the noise of earlier layers", lambda x: x.snr_db, "{:.1f}".format),
    ColumnOf("saturated", "values outside its range", lambda x: x.saturated, "{:.2%}".format),
]
_ERROR_COLUMNS: "list[ColumnOf[LayerError]]" = [
    ColumnOf("node", "the layer", lambda x: x.node, numeric=False),
    ColumnOf("operator", "its ONNX operator", lambda x: x.operator, numeric=False),
    ColumnOf("output error", "that it alone causes", lambda x: x.output_error, text.small),
    ColumnOf("own SNR, dB", "of its own result", lambda x: x.snr_db, "{:.1f}".format),
    ColumnOf("saturated", "values outside its range", lambda x: x.saturated, "{:.3%}".format),
]


def lossiest(costs: Sequence[QuantizationCost]) -> Table:
    """The layers that `validate` found to add most noise."""
    worst = sorted(costs, key=lambda cost: cost.own_snr_db)[:_SHOWN]
    return Table("Layers that lose most to quantization", _COST_COLUMNS, worst)


def most_sensitive(result: "Quantized") -> Table:
    """The layers that `quantize` found to move the outputs most."""
    heading = "The most sensitive layers, each quantized alone"
    return Table(heading, _ERROR_COLUMNS, result.layers[:_SHOWN])
