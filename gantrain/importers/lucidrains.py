"""stylegan2_pytorch's model_N.pt, and the .config.json beside it."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gantrain.errors import UsageError, setting
from gantrain.importers import lightweight_gan
from gantrain.importers.containers import Unsupported, train_instead
from gantrain.importers.model import Networks, Weights, assemble, count_of, renamed
from gantrain.networks.ops.quantizer import CODE_RATE
from gantrain.runs.checkpoint import Checkpoint

NAME = "stylegan2_pytorch"
KIND = "lucidrains"  # of its networks
_CONFIG_FILE = ".config.json"
_DEFAULT_LR_MLP = 0.1

# Its weights have no equalised learning rate, so training continues at its own rates. Its penalty
# is 10 x the squared gradient norm on every fourth step, for pixels in [0, 1]: a gamma of 20 here.
TRAINING_FLAGS = {"learning_rate": 2e-4, "ttur_mult": 1.5, "r1_gamma": 20.0}

_ATTENTION = [
    (r"attention\.0\.fn\.norm", "attention.norm"),
    (r"attention\.1\.fn\.norm", "attention.second_norm"),
    (r"norm\.g$", "norm.weight"),
    (r"norm\.b$", "norm.bias"),
    (r"0\.fn\.fn\.to_q", "queries"),
    (r"0\.fn\.fn\.to_kv\.net\.0", "surroundings"),
    (r"0\.fn\.fn\.to_kv\.net\.1", "keys_and_values"),
    (r"0\.fn\.fn\.to_out", "out"),
    (r"1\.fn\.fn\.0", "widen"),
    (r"1\.fn\.fn\.2", "narrow"),
]
_GENERATOR = [
    (r".*\.f$", ""),  # the blur's taps
    (r"^initial_block", "const"),
    (r"^to_initial_block", "start"),
    (r"^initial_conv", "first_conv"),
    (r"to_style(\d)", r"conv\1.affine"),
    (r"to_noise(\d)\.weight", r"conv\1.noise_strength"),
    (r"to_noise(\d)\.bias", r"conv\1.bias"),
    (r"to_rgb\.to_style", "image_affine"),
    (r"to_rgb\.conv", "to_image"),
    (r"^attns\.(\d+)", r"blocks.\1.attention"),
    *_ATTENTION,
]
_DISCRIMINATOR = [
    (r".*\.(f|cluster_size|embed_avg)$", ""),
    (r"(?<=\d)\.net\.0", ".conv0"),
    (r"(?<=\d)\.net\.2", ".conv1"),
    (r"downsample\.1", "halve"),
    (r"conv_res", "skip"),
    (r"^final_conv", "last_conv"),
    (r"^to_logit", "out"),
    (r"^quantize_blocks\.(\d+)\.fn\.embed", r"blocks.\1.quantiser.codes"),
    (r"^attn_blocks\.(\d+)", r"blocks.\1.attention"),
    *_ATTENTION,
]


def convert(
    content: dict[str, Any], with_discriminator: bool, path: Path, lr_mlp: float | None
) -> Checkpoint:
    """`lr_mlp` is needed if the config file is missing, as the weights do not show it."""
    # D_aug and D_cl repeat D. The head of --cl-reg is dropped, as that program never trains it.
    state = content["GAN"]
    lightweight_gan.refuse(state)
    _refuse_old_versions(state)
    generator, ema = _generator(state, "S.", "G."), _generator(state, "SE.", "GE.")
    discriminator = renamed(_under("D.", state), _DISCRIMINATOR) if with_discriminator else {}
    for name in discriminator:
        if name.endswith(".codes"):
            discriminator[name] = discriminator[name].T / CODE_RATE

    blocks = count_of(r"blocks\.\d+\.conv1\.weight", ema)
    widths = [len(ema[f"blocks.{index}.conv1.weight"]) for index in range(blocks)]
    channels = len(ema["blocks.0.to_image.weight"])
    codebooks = _layers_with("quantiser.codes", discriminator)
    # The generator counts its layers from the last, and the discriminator from the first.
    attention_layers = {blocks + 1 - n for n in _layers_with("attention.out.weight", ema)}
    attention_layers |= set(_layers_with("attention.out.weight", discriminator))
    flags = {
        "image_size": 2 << blocks,
        "transparent": channels == 4,
        "no_const": "const" not in ema,
        "attn_layers": sorted(attention_layers),
        "fq_layers": list(codebooks),
    }
    config = _config(path, flags)
    capacity = config.get("network_capacity", max(1, widths[-1] // 2))
    # That program also takes its default where an early config file has no value.
    mapping_rate = config.get("lr_mlp", lr_mlp or _DEFAULT_LR_MLP)
    first_convs = (f"blocks.{index}.conv0.weight" for index in range(blocks + 1) if discriminator)
    discriminator_widths = [len(discriminator[name]) for name in first_convs]
    widest = max(discriminator_widths or widths)
    flags |= {
        "network_capacity": capacity,
        # Its config file omits this. Prefer its default of 512 if that gives the same widths.
        "fmap_max": 512 if widest == min(512, 4 * capacity << blocks) else widest,
        "fq_dict_size": next(map(len, codebooks.values()), config.get("fq_dict_size", 256)),
        "lr_mlp": mapping_rate,
    }
    description = {
        "kind": KIND,
        "widths": widths,
        "channels": channels,
        "latent_dim": len(ema["mapping.layers.0.weight"]),
        "mapping_layers": count_of(r"mapping\.layers\.\d+\.weight", ema),
        "mapping_rate": float(mapping_rate),
        "attention_layers": flags["attn_layers"],
        "learned_constant": not flags["no_const"],
    }
    architecture = {"generator": description, **training_architecture(description, flags)}
    if discriminator:  # In older versions its widths do not follow from the capacity.
        architecture["discriminator"]["widths"] = discriminator_widths
    networks = Networks(ema, generator, discriminator)
    model = assemble(NAME, architecture, flags | TRAINING_FLAGS, networks)
    if not (config or lr_mlp):  # Last, so that nobody looks this up for a file that is of no use.
        raise UsageError(
            f"There is no {path.with_name(_CONFIG_FILE)}, which alone says what "
            f"{setting('lr_mlp')} this model was trained with. A wrong one gives wrong pictures.\n"
            "Copy that hidden file too, or give the value. If it was never changed: "
            f"{setting('lr_mlp', _DEFAULT_LR_MLP)}"
        )
    return model


def _refuse_old_versions(state: Weights) -> None:
    """Their weights have the shapes of today's, and would load and give wrong pictures."""
    names = list(_under("GE.", state))
    if any(re.fullmatch(r"attns\..*\.norm\.weight", name) for name in names):
        what = "1.8.2 to 1.8.4, whose attention layers use instance norm"
    elif names and not any(name.endswith(".f") for name in names):
        what = "in a version from before its generator had a blur filter"
    else:
        return
    raise Unsupported(
        f"is from stylegan2_pytorch {what}. gantrain cannot reproduce its pictures, so generate "
        f"them with that version.\n{train_instead()}"
    )


def training_architecture(generator: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """The discriminator, loss and regularizers that go with a generator of this kind."""
    blocks = range(len(generator["widths"]) + 1)
    return {
        "discriminator": {
            "kind": KIND,
            "widths": [min(4 * flags["network_capacity"] << n, flags["fmap_max"]) for n in blocks],
            "channels": generator["channels"],
            "attention_layers": flags["attn_layers"],
            "quantized_layers": flags["fq_layers"],
            "codebook_size": flags["fq_dict_size"],
        },
        "loss": "hinge",
        "betas": [0.5, 0.9],
        "regularizers": [
            {"kind": "r1", "every": 4, "gamma_scale": 0.0002},
            # Its weight is 1 on every 32nd step, for paths that are half as long as ours.
            {"kind": "path_length", "every": 32, "weight": 1 / 128, "rate": 0.01},
        ],
    }


def _generator(state: Weights, mapping: str, synthesis: str) -> Weights:
    weights = renamed(_under(synthesis, state), _GENERATOR)
    for name, tensor in _under(f"{mapping}net.", state).items():
        index, _, kind = name.partition(".")  # Every other module is an activation.
        weights[f"mapping.layers.{int(index) // 2}.{kind}"] = tensor
    if "start.weight" in weights:  # a transposed convolution of one pixel
        weights["start.weight"] = weights["start.weight"].flatten(1).T
    return weights


def _under(prefix: str, state: Weights) -> Weights:
    return {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}


def _layers_with(suffix: str, weights: Weights) -> dict[int, Any]:
    """By the layer's number, as its flags count."""
    return {int(name.split(".")[1]) + 1: x for name, x in weights.items() if name.endswith(suffix)}


def _config(model: Path, inferred: Mapping[str, Any]) -> dict[str, Any]:
    path = model.with_name(_CONFIG_FILE)
    if not path.exists():
        return {}
    try:
        config = dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        raise Unsupported(f"needs {path}, which cannot be read as its settings.") from None
    for name in ("image_size", "transparent", "no_const"):
        if config.get(name, inferred[name]) != inferred[name]:
            raise Unsupported(
                f"has {name} {inferred[name]}, and {path} says {config[name]}.\n"
                "Put the model beside the config file of its own run."
            )
    return config
