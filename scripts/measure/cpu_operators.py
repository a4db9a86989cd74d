"""Conv2d, Im2col, Roll and Edge on the cpu device, against PyTorch and NumPy.

Prints a Markdown table. Needs `pip install torch`.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from im2cube import ops
from im2cube.common.arrays import Array
from scripts.measure.interleave import CLOCKS, interleave

CONV2D = (((1, 512, 7, 7), (512, 512, 3, 3)), ((1, 1024, 14, 14), (1024, 1024, 1, 1)))
IM2COL = (  # shape, kernel, padding, stride
    ((1, 64, 56, 56), 3, 1, 1),
    ((8, 64, 56, 56), 3, 1, 1),
    ((8, 3, 224, 224), 7, 3, 2),
    ((8, 256, 14, 14), 3, 1, 1),
    ((8, 3, 224, 224), 16, 0, 16),
)
ROLL = (  # shape, shifts, dims
    ((8, 64, 112, 112), 1001, None),
    ((8, 64, 112, 112), 3, 0),
    ((8, 64, 112, 112), 3, 3),
    ((8, 56, 56, 96), (-3, -3), (1, 2)),
    ((1_000_000, 3), 1, 1),
    ((64, 64), 5, 1),
)
EDGE = ((2517, 1023), (8, 224, 224))

Case = tuple[str, Callable[..., Array], str, Callable[[], Array]]


def unfold(x: Array, kernel: int, padding: int, stride: int) -> Array:
    return torch.nn.functional.unfold(torch.from_numpy(x), kernel, 1, padding, stride).numpy()


def numpy_im2col(x: Array, kernel: int, padding: int, stride: int) -> Array:
    padded = np.pad(x, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2]) if padding else x
    windows = sliding_window_view(padded, (kernel, kernel), (2, 3))[:, :, ::stride, ::stride]
    return windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), x.shape[1] * kernel**2, -1)


def torch_conv2d(x: Array, w: Array) -> Array:
    return torch.conv2d(torch.from_numpy(x), torch.from_numpy(w), padding="same").numpy()


def numpy_edge(x: Array) -> Array:
    columns = x[..., :-2, :] + x[..., 1:-1, :] + x[..., 2:, :]
    y = np.zeros_like(x)
    y[..., 1:-1, 1:-1] = np.minimum(np.abs(columns[..., 2:] - columns[..., :-2]) / 3, 255)
    return y


def cases() -> Iterator[Case]:
    def sample(shape: tuple[int, ...]) -> tuple[Array, str]:
        values = np.random.default_rng(0).uniform(1, 100, shape).astype(np.float32)
        return values, "×".join(map(str, shape))

    for shape, weight_shape in CONV2D:
        (x, size), (w, weight_size) = sample(shape), sample(weight_shape)
        ours = partial(ops.conv2d, x, w, padding="same")
        yield f"Conv2d {size} by {weight_size}", ours, "`conv2d`", partial(torch_conv2d, x, w)
    for shape, kernel, padding, stride in IM2COL:
        x, size = sample(shape)
        title = f"Im2col {size}, {kernel}×{kernel}, stride {stride}"
        ours = partial(ops.im2col, x, kernel, 1, padding, stride)
        yield title, ours, "`unfold`", partial(unfold, x, kernel, padding, stride)
        yield title, ours, "NumPy", partial(numpy_im2col, x, kernel, padding, stride)
    for shape, shifts, dims in ROLL:
        x, size = sample(shape)
        title = f"Roll {size}, {'flat' if dims is None else f'dims {dims}'}"
        ours = partial(ops.roll, x, shifts, dims)
        yield title, ours, "`numpy.roll`", partial(np.roll, x, shifts, dims)
    for shape in EDGE:
        x, size = sample(shape)
        yield f"Edge {size}", partial(ops.edge, x), "NumPy", partial(numpy_edge, x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2, help="ours and PyTorch's")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="cpu is for one thread")
    flags = parser.parse_args()
    torch.set_num_threads(flags.threads)
    print("| Case, in float32 | im2cube, ms | Peer | Peer, ms | Speed-up |\n|---|---|---|---|---|")
    for title, function, peer_name, peer in cases():
        ours = partial(function, device="cpu", threads=flags.threads)
        np.testing.assert_allclose(ours(), peer(), rtol=1e-4 if "Conv" in title else 0)
        times = interleave({"ours": ours, "peer": peer}, flags.rounds, flags.clock)
        print(
            f"| {title} | {times.ms('ours'):.3f} | {peer_name} | {times.ms('peer'):.3f} "
            f"| {times.speedup('ours')} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
