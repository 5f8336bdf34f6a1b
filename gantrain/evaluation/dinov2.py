"""DINOv2 (Oquab et al., 2023): the weights as Hugging Face keeps them, in timm's transformer."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

MARK = "embeddings.cls_token"  # A weights file with this name in it is DINOv2's.
_HEAD_WIDTH = 64
_SIZES = {384: "small", 768: "base", 1024: "large"}
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_RENAMED = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention": "attn",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


class Dinov2(nn.Module):
    """Colour bytes [N, 3, side, side] to the class token after the last norm."""

    def __init__(self, weights: Mapping[str, Tensor], image_size: int) -> None:
        from timm.models.vision_transformer import VisionTransformer

        super().__init__()
        # The usual 224 px costs four times as much, and a small picture has no more to show.
        self.side = 112 if image_size <= 128 else 224
        state = _in_timms_names(weights)
        width, _, patch, _ = state["patch_embed.proj.weight"].shape
        state["pos_embed"] = _resized(state["pos_embed"], self.side // patch)
        self.name = f"dinov2-{_SIZES.get(width, width)} at {self.side} px"
        self.network = VisionTransformer(
            self.side,
            patch,
            num_classes=0,
            embed_dim=width,
            depth=sum(name.endswith("ls1.gamma") for name in state),
            num_heads=width // _HEAD_WIDTH,
            init_values=1.0,
            weight_init="skip",
        )
        self.network.load_state_dict(state, assign=True)

    def framed(self, picture: Image.Image) -> np.ndarray:
        return np.asarray(picture.resize((self.side, self.side), Image.Resampling.BICUBIC))

    def forward(self, pixels: Tensor) -> Tensor:
        mean, deviation = torch.tensor([_MEAN, _DEVIATION], device=pixels.device)[..., None, None]
        return self.network((pixels / 255 - mean) / deviation)


def _in_timms_names(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    state = {}
    for name, tensor in weights.items():
        for theirs, timms in _RENAMED.items():
            name = name.replace(theirs, timms)
        state[name] = tensor.float()
    state.pop("mask_token", None)
    for name in [name for name in state if ".query." in name]:
        parts = [state.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        state[name.replace("query", "qkv")] = torch.cat(parts)
    return state


def _resized(positions: Tensor, side: int) -> Tensor:
    """Position embeddings [1, 1 + patches, width] for `side` patches a side, as DINOv2 does it."""
    of_class, of_patches = positions[:, :1], positions[:, 1:]
    stored_side = round(of_patches.shape[1] ** 0.5)
    square = of_patches.transpose(1, 2).unflatten(2, (stored_side, stored_side))
    square = F.interpolate(square, (side, side), mode="bicubic")
    return torch.cat([of_class, square.flatten(2).transpose(1, 2)], 1)
