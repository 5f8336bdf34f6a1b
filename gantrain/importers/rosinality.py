"""The .pt of rosinality's stylegan2-pytorch: NVIDIA's networks, under other names."""

from typing import Any

from gantrain.importers.containers import Unsupported, train_instead
from gantrain.importers.model import Networks, Weights, count_of, renamed
from gantrain.importers.stylegan2 import Details, from_nvidia_names
from gantrain.runs.checkpoint import Checkpoint

NAME = "rosinality"


def convert(content: dict[str, Any], with_discriminator: bool) -> Checkpoint:
    if any(".iwt." in name for name in content["g_ema"]):
        raise Unsupported(
            f"holds a SWAGAN network, and gantrain imports only StyleGAN2.\n{train_instead()}"
        )
    ema = _generator(content["g_ema"])
    if content.get("latent_avg") is not None:
        ema["mapping.w_avg"] = content["latent_avg"]
    generator = _generator(content["g"]) if content.get("g") else None
    discriminator = (
        _discriminator(content["d"]) if with_discriminator and content.get("d") else None
    )
    details = Details(mapping_rate=0.01, clamp=None)
    return from_nvidia_names(NAME, details, Networks(ema, generator, discriminator))


def _generator(state: Weights) -> Weights:
    blocks = count_of(r"to_rgbs\.\d+\.bias", state)
    # In the order in which they read their styles and their noise.
    layers = ["b4.conv1", *(f"b{8 << j}.conv{half}" for j in range(blocks) for half in (0, 1))]
    rules = [
        (r".*\.kernel$", ""),
        (r"^input\.input$", "synthesis.b4.const"),
        (r"^conv1\.", "synthesis.b4.conv1."),
        (r"^to_rgb1\.", "synthesis.b4.torgb."),
        *((rf"^convs\.{i}\.", f"synthesis.{layer}.") for i, layer in enumerate(layers[1:])),
        *((rf"^to_rgbs\.{j}\.", f"synthesis.b{8 << j}.torgb.") for j in range(blocks)),
        *(
            (rf"^noises\.noise_{i}$", f"synthesis.{layer}.noise_const")
            for i, layer in enumerate(layers)
        ),
        *(
            (rf"^style\.{i + 1}\.", f"mapping.fc{i}.")
            for i in range(count_of(r"style\.\d+\.weight", state))
        ),
        (r"\.conv\.modulation\.", ".affine."),
        (r"\.conv\.weight$", ".weight"),
        (r"\.activate\.bias$", ".bias"),
        (r"\.noise\.weight$", ".noise_strength"),
    ]
    # Its kernels have a leading size of 1.
    return {name: x[0] if x.ndim == 5 else x for name, x in renamed(state, rules).items()}


def _discriminator(state: Weights) -> Weights:
    blocks = count_of(r"convs\.\d+\.skip\.\d+\.weight", state)
    rules = [
        (r".*\.kernel$", ""),
        (r"^final_linear\.0", "b4.fc"),
        (r"^final_linear\.1", "b4.out"),
        (r"^final_conv", "b4.conv"),
        (r"^convs\.0\.", f"b{4 << blocks}.fromrgb."),
        *((rf"^convs\.{k + 1}\.", f"b{4 << blocks - k}.") for k in range(blocks)),
        (r"\.conv1\.", ".conv0."),
        (r"\.conv2\.", ".conv1."),
        (r"\.\d\.(weight|bias)$", r".\1"),  # A layer is a sequence of blur, convolution and bias.
    ]
    return renamed(state, rules)
