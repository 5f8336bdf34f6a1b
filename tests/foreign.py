"""Small files in other trainers' formats."""

import argparse
import pickle
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from gantrain.networks.ops import resample
from gantrain.networks.stylegan2.discriminator import ResidualDiscriminator
from gantrain.networks.stylegan2.generator import StyleGenerator

# Written by stylegan2_pytorch 1.9.0 after 5 steps at 32 px, with latents of 16, three mapping
# layers, --fmap-max 16 and the flags in its .config.json. Beside it is what that program computed.
PEER_FILE = Path(__file__).with_name("peer_files") / "stylegan2_pytorch" / "model_1.pt"
WIDTHS = [12, 10, 6, 4]  # No flags give these.
# Flags for a run that takes its model from a file.
QUICKLY = (
    *("--device", "cpu", "--precision", "fp32", "--num-workers", 0, "--batch-size", 2),
    *("--aug-types", "none", "--num-image-tiles", 1, "--extractor", "none"),
)


class Call:
    """Pickles as a call of a function that need not exist here."""

    def __init__(self, name, *arguments):
        self.name, self.arguments = name, arguments


def dump(content, path):
    modules = {}

    class Pickler(pickle.Pickler):
        def reducer_override(self, value):
            if not isinstance(value, Call):
                return NotImplemented
            home, _, name = value.name.rpartition(".")
            for depth in range(home.count(".") + 1):
                parent = home.rsplit(".", depth)[0]
                sys.modules[parent] = modules.setdefault(parent, types.ModuleType(parent))
            function = vars(modules[home]).setdefault(name, type(name, (), {"__module__": home}))
            return function, value.arguments

    with mock.patch.dict(sys.modules), Path(path).open("wb") as file:
        Pickler(file, protocol=4).dump(content)
    return Path(path)


def perturbed(network):
    """With no weight left at 0 or 1, where a mistake would not show."""
    for tensor in network.state_dict().values():
        tensor += 0.3 * torch.randn_like(tensor)
    return network.eval()


def style_networks(
    classes=0, *, channels=3, rate=0.01, clamp=None, shape=None, **discriminator_options
):
    """A generator, its EMA and a discriminator."""
    torch.manual_seed(0)
    shared = {"widths": WIDTHS, "channels": channels, "classes": classes, "clamp": clamp}
    shared |= shape or {}
    mapping = {"latent_dim": 7, "style_dim": 9, "mapping_layers": 3, "mapping_rate": rate}
    return (
        *(perturbed(StyleGenerator(**shared, **mapping)) for _ in range(2)),
        perturbed(ResidualDiscriminator(**shared | {"deviation_group": 4} | discriminator_options)),
    )


def persistent(**state):
    state = {"_parameters": {}, "_buffers": {}, "_modules": {}} | state
    described = {"module_src": "open('ran', 'w')", "class_name": "Module", "state": state}
    return Call("torch_utils.persistence._reconstruct_persistent_obj", described)


def children(module):
    return module.arguments[0]["state"]["_modules"]


def as_nvidia_module(module):
    state = {
        "_parameters": dict(module.named_parameters(recurse=False)),
        "_buffers": dict(module.named_buffers(recurse=False)),
        "_modules": {name: as_nvidia_module(child) for name, child in module.named_children()},
        "weight_gain": np.float64(0.5),
        "conv_clamp": getattr(getattr(module, "spec", module), "clamp", None),
        "bias_gain": getattr(module, "rate", 1),
    }
    state["_buffers"]["resample_filter"] = torch.tensor(resample.SMOOTH)
    if hasattr(module, "deviation_group"):
        state["_modules"]["mbstd"] = persistent(group_size=module.deviation_group)
        state["_modules"]["conv"].arguments[0]["state"]["conv_clamp"] = module.clamp
    return persistent(**state)


def write_nvidia(path, classes=0, networks=None):
    live, ema, discriminator = map(as_nvidia_module, networks or style_networks(classes))
    return dump({"G": live, "D": discriminator, "G_ema": ema, "augment_pipe": None}, path)


def rosinality_generator(network):
    ours, blur = network.state_dict(), torch.tensor(resample.SMOOTH_UPSAMPLING)
    theirs = {"input.input": ours["synthesis.b4.const"][None]}
    for name, tensor in ours.items():
        if name.startswith("mapping.fc"):
            theirs[f"style.{int(name[10]) + 1}{name[11:]}"] = tensor
    convs = ["conv1", *(f"convs.{index}" for index in range(6))]
    sources = ["b4.conv1", *(f"b{size}.conv{half}" for size in (8, 16, 32) for half in (0, 1))]
    outputs = {"to_rgb1": "b4", "to_rgbs.0": "b8", "to_rgbs.1": "b16", "to_rgbs.2": "b32"}
    layers = dict(zip(convs, sources, strict=True)) | {n: f"{b}.torgb" for n, b in outputs.items()}
    for slot, (name, source) in enumerate(layers.items()):
        layer = network.synthesis.get_submodule(source).state_dict()
        theirs[f"{name}.conv.weight"] = layer["weight"][None]
        theirs[f"{name}.conv.modulation.weight"] = layer["affine.weight"]
        theirs[f"{name}.conv.modulation.bias"] = layer["affine.bias"]
        if name in outputs:
            theirs[f"{name}.bias"] = layer["bias"].view(1, -1, 1, 1)
        else:
            theirs[f"{name}.activate.bias"] = layer["bias"]
            theirs[f"{name}.noise.weight"] = layer["noise_strength"][None]
            theirs[f"noises.noise_{slot}"] = layer["noise_const"][None, None]
    return theirs | {"convs.0.conv.blur.kernel": blur, "to_rgbs.0.upsample.kernel": blur}


def rosinality_discriminator(network):
    names = {
        "b32.fromrgb.weight": "convs.0.0.weight",
        "b32.fromrgb.bias": "convs.0.1.bias",
        "b4.conv.weight": "final_conv.0.weight",
        "b4.conv.bias": "final_conv.1.bias",
    }
    for kind in ("weight", "bias"):
        names |= {
            f"b4.fc.{kind}": f"final_linear.0.{kind}",
            f"b4.out.{kind}": f"final_linear.1.{kind}",
        }
    for k, block in enumerate(["b32", "b16", "b8"], 1):
        names[f"{block}.conv0.weight"] = f"convs.{k}.conv1.0.weight"
        names[f"{block}.conv0.bias"] = f"convs.{k}.conv1.1.bias"
        names[f"{block}.conv1.weight"] = f"convs.{k}.conv2.1.weight"
        names[f"{block}.conv1.bias"] = f"convs.{k}.conv2.2.bias"
        names[f"{block}.skip.weight"] = f"convs.{k}.skip.1.weight"
    theirs = {names[name]: tensor for name, tensor in network.state_dict().items()}
    return theirs | {"convs.1.skip.0.kernel": torch.tensor(resample.SMOOTH)}


def write_rosinality(path):
    live, ema, discriminator = style_networks()
    content = {
        "g": rosinality_generator(live),
        "g_ema": rosinality_generator(ema),
        "d": rosinality_discriminator(discriminator),
        "g_optim": {"state": {}, "param_groups": [{"lr": 0.002, "betas": (0, 0.99)}]},
        "args": argparse.Namespace(size=32, path="data.lmdb", ckpt=None),
        "ada_aug_p": 0.1,
    }
    torch.save(content, path)
    return Path(path)
