"""Exports twenty of timm's architectures, untrained, as models that no kernel was tuned on.

Needs `pip install timm`.
"""

import argparse
from pathlib import Path

import timm
import torch
from timm.utils.model import reparameterize_model

# Each with the side of its image.
ARCHITECTURES = {
    "densenet121": 224,
    "dla34": 224,
    "efficientnetv2_rw_t": 224,
    "fastvit_t8": 256,
    "hrnet_w18_small": 224,
    "inception_next_atto": 224,
    "inception_v3": 299,
    "lcnet_100": 224,
    "mixnet_s": 224,
    "mnasnet_100": 224,
    "mobileone_s1": 224,
    "regnetx_004": 224,
    "regnety_008": 224,
    "repvgg_a0": 224,
    "res2net50_26w_4s": 224,
    "resnest14d": 224,
    "resnext50_32x4d": 224,
    "rexnet_100": 224,
    "swin_tiny_patch4_window7_224": 224,
    "vit_tiny_patch16_224": 224,
}


@torch.no_grad()
def untrained(name: str, side: int) -> torch.nn.Module:
    """A network with no zero scales, whose batch norms keep its activations near 1."""
    torch.manual_seed(0)
    network = timm.create_model(name)
    norms = [each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        norm.weight.uniform_(0.5, 1)
        norm.bias.normal_(0, 0.1)
    for values in network.parameters():
        if values.ndim == 1 and values.abs().max() < 1e-3:
            values.normal_(0, 0.1)
    if norms:
        network.train()(torch.rand(2, 3, side, side) * 2 - 1)
    for norm in norms:
        norm.running_var.clamp_(min=float(norm.running_var.mean()) / 2 + 1e-3)
    return reparameterize_model(network.eval(), inplace=True).eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, side in ARCHITECTURES.items():
        path, x = folder / f"{name.replace('_', '-')}-untrained.onnx", torch.zeros(1, 3, side, side)
        names = {"input_names": ["x"], "output_names": ["y"]}
        torch.onnx.export(untrained(name, side), x, path, dynamo=False, opset_version=20, **names)


if __name__ == "__main__":
    main()
