"""Which layers stay in float: the fewest and quickest that meet a limit on the error."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from numbers import Real

import numpy as np

from im2cube.common.wording import counted
from im2cube.errors import Error, InputError
from im2cube.quantize.drafts import Draft, Drafter
from im2cube.quantize.errors import Judge, LayerError, OutputError
from im2cube.quantize.layers import Network, WeightedLayer

_USEFUL_SHARE = 0.25  # of the multiply-adds. With fewer in int8, the float model serves as well.
_LARGEST_ERROR = 1e6  # stands for an infinite one
_MOST_TRIALS = 6  # of the bisection. Each plans and runs the whole model.


class AccuracyError(Error):
    """No useful quantized model is as close to the float one as was asked."""


def check_max_error(value: object) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not float(value) > 0:
        raise InputError(f"max_error must be a number above 0; got {value!r}")
    return float(value)


def int8_share(int8: Iterable[WeightedLayer], layers: Iterable[WeightedLayer]) -> float:
    return sum(layer.macs for layer in int8) / max(sum(layer.macs for layer in layers), 1)


def search(
    network: Network,
    drafter: Drafter,
    judge: Judge,
    whole: Draft,
    errors: Mapping[str, LayerError],
    shares: Mapping[str, float],
    limit: float,
) -> tuple[Draft, float, list[OutputError]]:
    """A draft that meets the limit, with its errors. `whole` has every layer in 8 bits."""
    best = first = (whole, *judge.errors(whole.model))
    if first[1] <= limit:
        return first
    order = _to_keep(network, _gains(network, errors, shares))

    def keeping(count: int) -> tuple[Draft, float, list[OutputError]]:
        draft = drafter.draft(set(order[:count]))
        return draft, *judge.errors(draft.model)

    too_few, enough = 0, len(order)
    if not order or not (best := keeping(enough))[1] <= limit:
        kept = counted(len(whole.layers) - len(best[0].layers), "layer")
        raise AccuracyError(
            f"no useful int8 model has an error of at most {limit:g}, so nothing was written. It is"
            f" {first[1]:.3g} with every layer in int8"
            + (f", and {best[1]:.3g} with {kept} in float" if order else "")
            + ".\nGive more inputs, check that they are scaled as the model expects, or accept more"
            " error with --max-error (max_error in Python)."
        )
    for _ in range(_MOST_TRIALS):
        if (middle := (too_few + enough) // 2) == too_few:
            break
        if (trial := keeping(middle))[1] <= limit:
            best, enough = trial, middle
        else:
            too_few = middle
    return best


def _gains(
    network: Network, errors: Mapping[str, LayerError], shares: Mapping[str, float]
) -> dict[WeightedLayer | str, float]:
    """How much the squared error falls if a layer or a tensor stays in float.

    A quantizer goes with the layers that need it. One that none needs can go by itself.
    """
    readers: defaultdict[str, list[WeightedLayer | str]] = defaultdict(list)
    for layer in network.candidates:
        readers[network.range_of[layer.source]].append(layer)
    writers = {layer.rounded: layer for layer in network.candidates}
    gains: defaultdict[WeightedLayer | str, float] = defaultdict(float)
    for name, error in errors.items():
        squared = min(error.output_error, _LARGEST_ERROR) ** 2
        if name in writers:
            gains[writers[name]] += squared * (1 - shares[name])
        if name in network.range_of:
            paying = readers[network.range_of[name]] or [name]
            for each in paying:
                gains[each] += squared * shares[name] / len(paying)
    return gains


def _to_keep(
    network: Network, gains: Mapping[WeightedLayer | str, float]
) -> list[WeightedLayer | str]:
    """What gains most for its time comes first, and as much follows as leaves a useful model.

    On any device, time comes from multiply-adds, from bytes and from a fixed cost for each step.
    Each of the three counts as a third of the model's time.
    """

    def amounts(each: WeightedLayer | str) -> tuple[int, int, int]:
        if isinstance(each, str):  # it is written and read at twice the width
            return 0, 2 * network.graph.tensors[each].size, 1
        return each.macs, each.elements, 1

    totals = np.maximum(np.sum([amounts(layer) for layer in network.candidates], axis=0), 1)
    spare, order = (1 - _USEFUL_SHARE) * totals[0], []
    for each in sorted(gains, key=lambda each: -gains[each] / (amounts(each) / totals).sum()):
        if (macs := amounts(each)[0]) < spare:
            spare -= macs
            order.append(each)
    return order
