"""A frozen pretrained network, as the feature extractor of the `fast` discriminator."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.config.data import Size
from gantrain.errors import UsageError
from gantrain.networks.backbone.fused import fuse_resnet
from gantrain.networks.base import Features
from gantrain.networks.ops.layers import channels_last
from gantrain.runs import checkpoint

_MAX_FEATURE_MAPS = 4


class Backbone(nn.Module):
    """RGB images in [-1, 1], of any size, to feature maps, the finest first."""

    scale: Tensor
    shift: Tensor

    def __init__(
        self,
        model: str,
        weights: Mapping[str, Tensor],
        input_size: int | str,  # what images are resized to: a square's side, or "160x90"
        upsampling: str = "bilinear",
        int8: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.input_size, self.upsampling = model, input_size, upsampling
        self.input_shape = Size.of(input_size)[::-1]
        self.network = _feature_network(model, weights, self.input_shape)
        # Only the weights in use are hashed, so that the same ones match in any file.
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
        fuse_resnet(self.network, int8)
        self.shapes = [tuple(x.shape[1:]) for x in self(torch.zeros(1, 3, 8, 8))]

    def cast_convolutions(self, dtype: torch.dtype) -> None:
        """For training in 16 bits. Autocast would cast the frozen weights again in every pass."""
        for layer in self.network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(dtype)

    def forward(self, images: Tensor) -> Features:
        if images.shape[2:] != self.input_shape:
            if (factor := images.shape[-1] // self.input_shape[1]) >= 2:
                images = F.avg_pool2d(images, factor)
            images = F.interpolate(images, self.input_shape, mode=self.upsampling)
        x = channels_last(torch.addcmul(self.shift, images, self.scale))
        maps = self.network(x)
        if getattr(self.network, "output_fmt", None) == "NHWC":
            maps = [x.permute(0, 3, 1, 2) for x in maps]
        return list(maps[-_MAX_FEATURE_MAPS:])


def _feature_network(
    model: str, weights: Mapping[str, Tensor], shape: tuple[int, ...]
) -> nn.Module:
    import timm  # Slow to import, and not needed for sampling.

    config = timm.models.get_pretrained_cfg(model)
    sized: dict[str, Any] = {"img_size": shape} if config and config.fixed_input_size else {}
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
            f"timm cannot make a feature network of {model} at {shape[1]}x{shape[0]} px "
            f"({reason}).\nChoose another backbone."
        ) from None
