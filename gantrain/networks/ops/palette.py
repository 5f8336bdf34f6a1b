"""Restricting images to a palette, for pixel art."""

import torch
from torch import Tensor


def snap_to_palette(images: Tensor, palette: Tensor) -> Tensor:
    """Each pixel becomes the nearest of `palette` [colours, channels]. Gradients pass through."""
    pixels = images.float().permute(0, 2, 3, 1)  # [N, H, W, C]
    with torch.no_grad():
        wanted, offered = _comparable(pixels.clamp(-1, 1)), _comparable(palette)
        nearest = (offered.square().sum(1) - 2 * wanted @ offered.T).argmin(3)
    return (palette[nearest] + (pixels - pixels.detach())).permute(0, 3, 1, 2)


def _comparable(colors: Tensor) -> Tensor:
    """Alpha becomes on or off, and outweighs any difference in colour."""
    if colors.shape[-1] in (1, 3):
        return colors
    opaque = (colors[..., -1:] > 0).float()
    return torch.cat([colors[..., :-1] * opaque, 4 * opaque], -1)
