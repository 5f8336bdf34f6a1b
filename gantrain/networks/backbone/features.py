"""The frozen pretrained network through which the `fast` discriminator looks."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.errors import UsageError
from gantrain.networks.backbone.fused import streamline
from gantrain.networks.base import Features
from gantrain.networks.ops.layers import channels_last
from gantrain.runs import checkpoint

_MOST_TAPS = 4


class Backbone(nn.Module):
    """Colour images in [-1, 1], of any size, to feature maps: the finest first."""

    scale: Tensor
    shift: Tensor

    def __init__(self, model: str, weights: Mapping[str, Tensor], input_size: int) -> None:
        super().__init__()
        self.model, self.input_size = model, input_size
        self.network = _feature_network(model, weights, input_size)
        # Of the weights in use, so that the same ones from another file are known again.
        used = self.network.state_dict().keys()
        self.sha256 = checkpoint.digest(
            {name: weights[name].float().numpy() for name in weights if name in used}
            or {name: tensor.float().numpy() for name, tensor in weights.items()}
        )
        config = self.network.pretrained_cfg
        mean, deviation = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))  # type: ignore[index]
        self.register_buffer("scale", 0.5 / deviation)
        self.register_buffer("shift", (0.5 - mean) / deviation)
        self.eval().requires_grad_(False)
        streamline(self.network)
        self.shapes = [tuple(tap.shape[1:]) for tap in self(torch.zeros(1, 3, 8, 8))]

    def forward(self, images: Tensor) -> Features:
        if images.shape[-1] != self.input_size:
            if images.shape[-1] >= 2 * self.input_size:
                images = F.avg_pool2d(images, images.shape[-1] // self.input_size)
            images = F.interpolate(images, self.input_size, mode="bilinear")
        taps = self.network(channels_last(torch.addcmul(self.shift, images, self.scale)))
        if getattr(self.network, "output_fmt", None) == "NHWC":
            taps = [tap.permute(0, 3, 1, 2) for tap in taps]
        return list(taps[-_MOST_TAPS:])


def _feature_network(model: str, weights: Mapping[str, Tensor], input_size: int) -> nn.Module:
    import timm  # Slow to import, and not needed for sampling.

    config = timm.models.get_pretrained_cfg(model)
    sized: dict[str, Any] = {"img_size": input_size} if config and config.fixed_input_size else {}
    try:
        with warnings.catch_warnings(action="ignore"):
            return timm.create_model(
                model,
                features_only=True,
                pretrained=True,
                pretrained_cfg_overlay={"state_dict": dict(weights), "custom_load": False},
                **sized,
            )
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"timm cannot make a feature network of {model} at {input_size} px ({reason}).\n"
            "Choose another --backbone."
        ) from None
