"""Frozen pretrained networks, as the feature extractor of the `fast` discriminator."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.config.size import Size
from gantrain.errors import UsageError
from gantrain.networks.backbone.fused import fuse_resnet
from gantrain.networks.backbone.pretrained import Pretrained
from gantrain.networks.backbone.transformer import TokenMaps
from gantrain.networks.base import Features
from gantrain.networks.ops.layers import channels_last
from gantrain.networks.ops.shapes import interpolated
from gantrain.runs import checkpoint

_MAX_STAGES = 4


class Backbone(nn.Module):
    """RGB images in [-1, 1], of any size, to feature maps.

    The first network gives its last stages, the finest first. Each other one is a transformer.
    """

    def __init__(
        self,
        model: str,
        weights: Mapping[str, Tensor],
        input_size: int | str,  # what images are resized to: a square's side, or "160x90"
        upsampling: str = "bilinear",
        int8: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.upsampling = model, upsampling
        self.input_shape = Size.of(input_size)[::-1]
        first, *transformers = Pretrained(model, dict(weights)).networks()
        stages = _created(first, self.input_shape, features_only=True)
        # Only the weights in use are hashed, so that the same ones match in any file.
        used = first.weights.keys() & stages.state_dict().keys()
        hashed = [{name: first.weights[name] for name in used or first.weights}]
        self.networks = nn.ModuleList([_Normalized(stages)])
        for transformer in transformers:
            network = _created(transformer, self.input_shape)
            self.networks.append(_Normalized(TokenMaps(network, transformer.model)))
            hashed.append(transformer.weights)
        self.hashes = [
            checkpoint.digest({name: tensor.float().numpy() for name, tensor in own.items()})
            for own in hashed
        ]
        self.eval().requires_grad_(False)
        fuse_resnet(stages, int8)
        maps = [network(torch.zeros(1, 3, *self.input_shape)) for network in self.networks]
        self.shapes = [tuple(x.shape[1:]) for own in maps for x in own]
        self.stages = len(maps[0])

    @property
    def sha256(self) -> str:
        return "+".join(self.hashes)

    def cast_convolutions(self, dtype: torch.dtype) -> None:
        """For training in 16 bits. Autocast would cast the frozen weights again in every pass."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(dtype)

    def forward(self, images: Tensor) -> Features:
        if images.shape[2:] != self.input_shape:
            if (factor := images.shape[-1] // self.input_shape[1]) >= 2:
                images = F.avg_pool2d(images, factor)
            images = interpolated(images, self.input_shape, self.upsampling)
        return [x for network in self.networks for x in network(images)]

    def first_maps(self, images: Tensor) -> Features:
        """The first network's alone, for images that have the input's size."""
        return self.networks[0](images)


class _Normalized(nn.Module):
    """A feature network that takes images in [-1, 1], and gives channels-first maps."""

    scale: Tensor
    shift: Tensor

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, config = network, network.pretrained_cfg
        mean, deviation = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
        self.register_buffer("scale", 0.5 / deviation)
        self.register_buffer("shift", (0.5 - mean) / deviation)

    def forward(self, images: Tensor) -> Features:
        maps = self.network(channels_last(torch.addcmul(self.shift, images, self.scale)))
        if getattr(self.network, "output_fmt", None) == "NHWC":
            maps = [x.permute(0, 3, 1, 2) for x in maps]
        return list(maps[-_MAX_STAGES:])


def _created(pretrained: Pretrained, shape: tuple[int, ...], **options: Any) -> nn.Module:
    import timm  # Slow to import, and not needed for sampling.

    model, weights = pretrained
    config = timm.models.get_pretrained_cfg(model)
    if config and config.fixed_input_size:
        options["img_size"] = shape
    try:
        with warnings.catch_warnings(action="ignore"):
            return timm.create_model(
                model,
                pretrained=True,
                pretrained_cfg_overlay={"state_dict": dict(weights), "custom_load": False},
                **options,
            )
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"timm cannot make a feature network of {model} at {shape[1]}x{shape[0]} px "
            f"({reason}).\nChoose another backbone."
        ) from None
