"""DINOv2 (Oquab et al., 2023): Hugging Face's weights, loaded into timm's VisionTransformer."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

IDENTIFYING_KEY = "embeddings.cls_token"
_HEAD_DIM = 64
_SIZES = {384: "small", 768: "base", 1024: "large"}
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TIMM_NAMES = {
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
    """RGB uint8 [N, 3, side, side] to the class token after the final norm."""

    def __init__(self, weights: Mapping[str, Tensor], longest_side: int) -> None:
        from timm.models.vision_transformer import VisionTransformer

        super().__init__()
        # The usual 224 px costs four times as much, and a small picture has no more detail.
        self.side = 112 if longest_side <= 128 else 224
        state = _timm_state_dict(weights)
        width, _, patch, _ = state["patch_embed.proj.weight"].shape
        state["pos_embed"] = _resize_positions(state["pos_embed"], self.side // patch)
        self.name = f"dinov2-{_SIZES.get(width, width)} at {self.side} px"
        self.network = VisionTransformer(
            self.side,
            patch,
            num_classes=0,
            embed_dim=width,
            depth=sum(name.endswith("ls1.gamma") for name in state),
            num_heads=width // _HEAD_DIM,
            init_values=1.0,
            weight_init="skip",
        )
        self.network.load_state_dict(state, assign=True)

    def preprocess(self, picture: Image.Image) -> np.ndarray:
        return np.asarray(picture.resize((self.side, self.side), Image.Resampling.BICUBIC))

    def forward(self, pixels: Tensor) -> Tensor:
        mean, std = torch.tensor([_MEAN, _STD], device=pixels.device)[..., None, None]
        return self.network((pixels / 255 - mean) / std)


def _timm_state_dict(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    state = {}
    for name, tensor in weights.items():
        for old, new in _TIMM_NAMES.items():
            name = name.replace(old, new)
        state[name] = tensor.float()
    state.pop("mask_token", None)
    for name in [name for name in state if ".query." in name]:
        parts = [state.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        state[name.replace("query", "qkv")] = torch.cat(parts)
    return state


def _resize_positions(positions: Tensor, side: int) -> Tensor:
    """Position embeddings [1, 1 + patches, width] for a `side` x `side` grid, as DINOv2 does it."""
    class_token, patches = positions[:, :1], positions[:, 1:]
    stored_side = round(patches.shape[1] ** 0.5)
    grid = patches.transpose(1, 2).unflatten(2, (stored_side, stored_side))
    grid = F.interpolate(grid, (side, side), mode="bicubic")
    return torch.cat([class_token, grid.flatten(2).transpose(1, 2)], 1)
