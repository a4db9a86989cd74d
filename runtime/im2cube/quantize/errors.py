"""What quantization costs: at the model's outputs, and layer by layer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import FLOAT32, INT8, Values, is_float, is_numeric
from im2cube.inputs.shapes import class_count
from im2cube.model import Emitter, Model, Names, Node, Quantization, ValueInfo
from im2cube.quantize.writer import OLDEST_OPSET, QdqWriter
from im2cube.reference import Reference
from im2cube.session import Session
from im2cube.validate.metrics import RelativeL2, decibels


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


_LAYER_SAMPLES = 2  # each costs a run of the model for every layer


def output_errors(
    exact: Session, quantized: Session, samples: Sequence[Values]
) -> Iterator[OutputError]:
    names = [output.name for output in exact.model.outputs]
    ratios, same = {name: RelativeL2() for name in names}, list[bool]()
    for feeds in samples:
        actual, expected = quantized.run(names, feeds), exact.run(names, feeds)
        for name, *pair in zip(names, actual, expected, strict=True):
            if is_numeric(pair[1]):
                ratios[name].add(*(value.astype(np.float64) for value in pair))
        if classes := class_count(exact.model):
            ours, theirs = (each[0].reshape(-1, classes).argmax(1) for each in (actual, expected))
            same += (ours == theirs).tolist()
    for name, ratio in ratios.items():
        share = sum(same) / len(same) if same and name == names[0] else None
        yield OutputError(name, ratio.value, decibels(ratio.value), share)


def layer_errors(
    exact: Session,
    quantized: Model,
    writer: QdqWriter,
    layers: Mapping[str, tuple[Node, Quantization]],
    watched: Sequence[str],
    samples: Sequence[Values],
) -> list[LayerError]:
    """What each layer's quantization costs at the `watched` tensors, the costliest first.

    Each layer's error is found from float inputs, and then added to the float model's tensor, so
    one plan serves all layers. `layers` has them by the tensor that they write.
    """
    reference, tensors = Reference(quantized), list(writer.dequantized)
    own = {name: RelativeL2() for name in layers}
    effects = {(name, output): RelativeL2() for name in layers for output in watched}
    saturated = dict.fromkeys(layers, 0.0)
    noisy, noise_of = _with_noise(exact.model, list(layers))
    samples = samples[:_LAYER_SAMPLES]
    with Session(noisy, exact.device) as session:
        for feeds in samples:
            floats = dict(zip(tensors, exact.run(tensors, feeds), strict=True))
            known = {**feeds, **{writer.dequantized[name]: floats[name] for name in tensors}}
            quiet = {**feeds, **{noise_of[name]: np.zeros_like(floats[name]) for name in layers}}
            expected = session.run(watched, quiet)
            for name, (_, quantization) in layers.items():
                (unrounded,) = reference.run(known, [writer.unrounded[name]]).values()
                rounded = quantization.dequantize(quantization.quantize(unrounded, INT8))
                own[name].add(rounded, floats[name])
                saturated[name] += quantization.share_outside(floats[name], INT8) / len(samples)
                actual = session.run(watched, {**quiet, noise_of[name]: rounded - floats[name]})
                for output, *pair in zip(watched, actual, expected, strict=True):
                    if is_numeric(pair[1]) and is_float(pair[1].dtype):
                        effects[name, output].add(*pair)
    errors = (
        LayerError(
            node.name,
            node.op_type,
            decibels(own[name].value),
            saturated[name],
            float(np.nanmax([0, *(effects[name, output].value for output in watched)])),
        )
        for name, (node, _) in layers.items()
    )
    return sorted(errors, key=lambda each: -each.output_error)


def _with_noise(model: Model, tensors: Sequence[str]) -> tuple[Model, dict[str, str]]:
    """The model with a further input that is added to each tensor, and those inputs' names."""
    names = Names({n for node in model.nodes for n in (node.name, *node.reads, *node.writes)})
    emitter = Emitter(model.registry, names, OLDEST_OPSET)
    noise_of = {name: names.new(f"{name}_noise") for name in tensors}
    for node in model.nodes:
        outputs = tuple(names.new(name) if name in noise_of else name for name in node.outputs)
        emitter.nodes.append(replace(node, outputs=outputs))
        for name, clean in zip(node.outputs, outputs, strict=True):
            if name in noise_of:
                emitter.add("Add", [clean, noise_of[name]], name, names.new(f"{name}_Add"))
    noises = (ValueInfo(name, [], "", FLOAT32, ranked=False) for name in noise_of.values())
    return replace(model, inputs=(*model.inputs, *noises), nodes=tuple(emitter.nodes)), noise_of
