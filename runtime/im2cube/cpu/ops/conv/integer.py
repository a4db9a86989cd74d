"""The layers of a quantized conv: its weights as words of a dot product, and its epilogue."""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from typing_extensions import Self

from im2cube.common.arrays import INT8, INT32, UINT8, Array
from im2cube.common.integers import ceil_div, round_up
from im2cube.cpu import abi
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.conv.problem import CpuConv
from im2cube.cpu.plan.program import NO_BUFFER, CpuBuffer, Image
from im2cube.cpu.plan.tensors import Tensors, flip
from im2cube.graph import Graph, Step
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.weighted import Weighted
from im2cube.lowering.requantization import Requantization
from im2cube.model import Tensor
from im2cube.model.windows import Window

STRIP_BYTES = 256 * 1024  # of the pixels that a strip reads, which stay in L2
STRIP_UNIT = 42  # pixels: whole tiles, of 6 rows or of 7
_WORD = 4  # bytes in a lane
_DIRECT = {(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)}  # sizes and strides of the depthwise kernel


def is_direct(op: Conv) -> bool:
    """Whether the 8-bit depthwise kernel takes a conv. Any other runs as a grouped conv."""
    (height, width), window = op.window.kernel, op.window
    is_square = height == width and window.dilations[1] == 1
    return op.is_depthwise and is_square and (width, window.strides[1]) in _DIRECT


@dataclass(frozen=True, kw_only=True)
class CpuIntegerConv(CpuConv):
    graph: Graph

    dtype = UINT8

    @classmethod
    def of(cls, op: Conv, step: Step, tensors: Tensors) -> Self:
        return cls(**vars(CpuConv.of(op, step, tensors)), graph=tensors.graph)

    @property
    def merged(self) -> int:
        """How many groups are multiplied as one, so that their outputs fill whole vectors."""
        lanes, groups = self.builder.lanes, self.op.groups
        return min(lanes // math.gcd(lanes, len(self.op.weight) // groups), groups)

    @property
    def group_outputs(self) -> int:
        return self.builder.padded(self.merged * len(self.op.weight) // self.op.groups)

    @property
    def outputs(self) -> int:
        return self.builder.padded(len(self.op.weight))

    def depthwise_layer(self, source: Image, target: Image) -> int:
        weight, lanes = self.op.weight[:, 0], self.builder.lanes
        # Weights that leave int8 go in pairs, which are 16 bits wide.
        in_quads = self.builder.target.has_dot and np.array_equal(weight, weight.astype(INT8))
        per_word, size = 4 if in_quads else 2, weight.shape[-1]
        padded = np.zeros((self.outputs, round_up(size, per_word), size), f"i{_WORD // per_word}")
        padded[: len(weight), :size] = weight
        words = padded.reshape(-1, lanes, ceil_div(size, per_word), per_word, size)
        return self.builder.layer(
            "IntegerDepthwise",
            **self._fields(source, target, in_quads),
            slide=self.slide,
            weights=self.builder.weights(self.step.nodes, words.transpose(0, 4, 2, 1, 3)),
        )

    def dense_layer(self, source: Image | CpuBuffer, target: Image) -> tuple[int, int]:
        """Adds the conv as a matrix product. Returns the layer, and the pixels of a strip."""
        builder, slide, constants = self.builder, self.slide, abi.constants()
        in_quads, inputs = builder.target.has_dot, self._inputs
        size, planes, channels = 1 if in_quads else 2, 0, builder.padded(inputs)
        if isinstance(source, CpuBuffer):
            source, planes, channels = Image(source), inputs, constants["kPlanesPitch"]
        elif self.op.is_pointwise:  # as one long row, its pixels take less finding
            row = Tensor((1, 1, self.pixels), UINT8)
            slide = arguments.slide(Window(), row, row)
        takes_bytes = in_quads and not builder.target.instruction_set.dot_is_signed
        in_place = takes_bytes and not planes and not any(self.op.window.pads)
        pitch = source.pitch if in_place else channels * size
        units = STRIP_BYTES // (STRIP_UNIT * pitch * slide.stride_y * slide.stride_x)
        strip = min(max(units, 2) * STRIP_UNIT, constants["kIntegerStrip"], self.pixels)
        staged = (_most_pixels(slide, strip) * channels + _WORD * builder.lanes) * size

        words, taps, firsts = self._words(_WORD // size)
        rows, columns = np.divmod(taps, slide.kernel_width)
        width = slide.left + slide.width + slide.right
        pixels = rows * slide.dilation_y * width + columns * slide.dilation_x
        layer = builder.layer(
            "IntegerConv",
            **self._fields(source, target, in_quads),
            slide=slide,
            weights=builder.weights(self.step.nodes, words),
            offsets=builder.constant(pixels * pitch + firsts * _WORD),
            depth=len(taps),
            group_outputs=self.group_outputs,
            strip=strip,
            staged=NO_BUFFER if in_place else CpuBuffer(staged, per_thread=True),
            staged_channels=channels,
            planes=planes,
            flip=flip(self._source.dtype),
        )
        return layer, strip

    @property
    def _source(self) -> Tensor:
        return self.graph.tensors[self.step.inputs[0]]

    @property
    def _inputs(self) -> int:
        return int(self.op.groups * self.op.weight.shape[1])

    def _words(self, per_word: int) -> tuple[Array, Array, Array]:
        """The weights as words, [vector, depth, lane], and what each step along the depth reads.

        That is a tap, and for each group a word of that pixel.
        """
        op, lanes = self.op, self.builder.lanes
        outputs, inputs = op.weight.shape[:2]
        weight = op.weight.reshape(outputs, inputs, -1).swapaxes(1, 2)
        group = np.arange(outputs) // (outputs // op.groups)
        firsts = np.arange(0, op.groups, self.merged) * inputs // per_word
        starts = group * inputs - firsts[group // self.merged] * per_word
        count = ceil_div(int(starts.max()) + inputs, per_word)
        spread = np.zeros((self.outputs, weight.shape[1], count * per_word), weight.dtype)
        for start in np.unique(starts):
            chosen = np.flatnonzero(starts == start)
            spread[chosen, :, start : start + inputs] = weight[chosen]
        words, steps = _as_words(spread.reshape(self.outputs, -1), per_word)
        words = words.reshape(self.outputs // lanes, lanes, -1).swapaxes(1, 2)
        taps, within = np.divmod(steps, count)
        # The last of the merged groups may be short. Past its end, any word will do.
        last = ceil_div(self._inputs, per_word) - 1
        return words, taps, np.minimum(firsts[:, np.newaxis] + within, last)

    def _fields(self, source: Image, target: Image, in_quads: bool) -> dict[str, Any]:
        """The fields that the dense and the depthwise kernel share."""
        builder, op, kind = self.builder, self.op, self._source.quantization
        assert kind
        zero_point = kind.zero_point + flip(self._source.dtype)
        taken_off = 128 * (in_quads and builder.target.instruction_set.dot_is_signed)
        weights = op.weight.reshape(len(op.weight), -1)
        bias = op.bias - (zero_point - taken_off) * weights.sum(axis=1, dtype=np.int64)
        is_float = cast(Weighted, self.step.op).dequantizes
        epilogue = {
            "bias": self._padded("bias", bias.astype(INT32)),
            "residual": self.residual,
            "writes_floats": is_float,
            "activation": arguments.activation(op.activation),
            **(self._to_floats() if is_float else self._to_bytes()),
        }
        padding = np.full(builder.padded(self._inputs), zero_point, UINT8)
        return {
            "source": source,
            "target": target,
            "epilogue": epilogue,
            "dot": "quads" if in_quads else "pairs",
            "padding": builder.constant(padding),
        }

    def _to_floats(self) -> dict[str, Any]:
        units = cast(Weighted, self.step.op).units(self._source)
        unused = {"result": None, "saturates_only": False, "sum": None}
        return {"multipliers": self._padded("multipliers", units), **unused}

    def _to_bytes(self) -> dict[str, Any]:
        conv, *add = self.step.parts if len(self.step.inputs) > 1 else (self.step,)
        multiplier = Requantization.of(conv, self.graph).multiplier
        result = arguments.quantization(
            self.graph.tensors[conv.outputs[0]], cast(Weighted, conv.op).limits
        )
        largest = (np.abs(self.op.bias * 1.0) + 255.0 * 255 * self.depth) * multiplier
        is_byte = (result["zero_point"], result["low"], result["high"]) == (0, 0, 255)
        return {
            "multipliers": self._padded("multipliers", multiplier),
            "result": result,
            "saturates_only": bool(is_byte and largest.max() < 2**30),
            "sum": arguments.combination(add[0], self.graph, conv.outputs[0]) if add else None,
        }

    def _padded(self, name: str, values: Array) -> CpuBuffer:
        whole = np.zeros(self.outputs, values.dtype)
        whole[: len(values)] = values
        return self.builder.weights((self.step.nodes, name), whole)


def _as_words(matrix: Array, per_word: int) -> tuple[Array, Array]:
    """Packs the rows into columns of words, and says which word of the input each multiplies.

    A column whose weights do not fit is repeated at the end, with the rest of them.
    """
    limits, steps = np.iinfo(f"i{_WORD // per_word}"), np.arange(matrix.shape[1] // per_word)
    parts, read = [], []
    while len(steps):
        part = np.clip(matrix, limits.min, limits.max)
        parts.append(part.astype(limits.dtype).view(INT32))
        read.append(steps)
        has_rest = (matrix != part).any(axis=0).reshape(-1, per_word).any(axis=1)
        matrix, steps = (matrix - part).compress(has_rest.repeat(per_word), 1), steps[has_rest]
    return np.hstack(parts), np.concatenate(read)


def _most_pixels(slide: SimpleNamespace, outputs: int) -> int:
    """How far apart the first and last pixels of so many windows may lie, in padded images."""
    height, width = slide.top + slide.height + slide.bottom, slide.left + slide.width + slide.right
    to_next_row = max(slide.stride_y * width - slide.out_width * slide.stride_x, 0)
    to_next_image = max(height - slide.out_height * slide.stride_y, 0) * width
    return int(
        (outputs - 1) * slide.stride_x
        + ceil_div(outputs - 1, slide.out_width) * to_next_row
        + ceil_div(outputs - 1, slide.out_height * slide.out_width) * to_next_image
        + (slide.kernel_height - 1) * slide.dilation_y * width
        + (slide.kernel_width - 1) * slide.dilation_x
        + 1
    )
