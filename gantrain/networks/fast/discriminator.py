"""Small heads that judge patches of a frozen network's features, and one that judges the pixels."""

import itertools
from collections.abc import Callable, Iterable
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.backbone.features import Backbone
from gantrain.networks.base import Discriminator, Features, Logits
from gantrain.networks.ops.guidance import reduced
from gantrain.networks.ops.layers import LEAKY_SLOPE, channels_last
from gantrain.networks.ops.spectral import SpectralConv


class FastDiscriminator(Discriminator):
    def __init__(
        self,
        *,
        image_size: int,
        channels: int,
        classes: int,
        guided: bool,
        pixel_width: int,  # of the pixel head's first layer, doubling from there
        most_pixel_width: int,
        patch_widths: list[int],  # for each of the backbone's maps, the finest first
        backbone: Backbone | None = None,
    ) -> None:
        super().__init__()
        # In a tuple, which hides its weights from checkpoints and optimisers.
        self._backbone = (backbone,) if backbone else ()
        inputs = [shape[0] for shape in backbone.shapes] if backbone else []
        self.standardizers = nn.ModuleList(map(Standardizer, inputs))
        outputs = 1 + classes  # a verdict, and what each class adds to it
        self.heads = nn.ModuleList(
            [pixel_head(channels + guided, outputs, image_size, pixel_width, most_pixel_width)]
        )
        for level, (count, width) in enumerate(zip(inputs, patch_widths, strict=False)):
            self.heads.append(patch_head(count + guided, outputs, width, level))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for backbone in self._backbone:  # so that `.to()` moves it too
            backbone._apply(fn, recurse)
        return super()._apply(fn, recurse)

    def extract_features(self, images: Tensor, guides: Tensor | None = None) -> Features:
        maps = zip(self.standardizers, self._maps(images), strict=True)
        features = [images, *(standardize(x) for standardize, x in maps)]
        if guides is not None:
            features = [
                torch.cat([x, reduced(guides, x.shape[-1]).to(x.dtype)], 1) for x in features
            ]
        return list(map(channels_last, features))

    def forward(self, features: Features, labels: Tensor | None = None) -> Logits:
        logits = [head(feature) for head, feature in zip(self.heads, features, strict=True)]
        if labels is None:
            return logits
        chosen = F.pad(labels, (1, 0), value=1)[:, :, None, None]
        return [(x * chosen).sum(1, keepdim=True) for x in logits]

    def layers_from_input(self) -> list[list[nn.Parameter]]:
        """A layer is that of one depth in every head."""
        hidden = [list(head.children())[:-1:2] for head in self.heads]
        return [
            [parameter for conv in layer if conv for parameter in conv.parameters()]
            for layer in itertools.zip_longest(*hidden)
        ]

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        if self._backbone:
            moments = [[_moments(x) for x in self._maps(images)] for images in batches]
            for standardizer, own in zip(
                self.standardizers, zip(*moments, strict=True), strict=True
            ):
                assert isinstance(standardizer, Standardizer)
                standardizer.fit(*torch.stack(own).mean(0))

    def after_update(self) -> None:
        for module in self.modules():
            if isinstance(module, SpectralConv):
                module.refine_norm()

    def _maps(self, images: Tensor) -> Features:
        return self._backbone[0](as_opaque_colour(images)) if self._backbone else []


def as_opaque_colour(images: Tensor) -> Tensor:
    """What a backbone can take. On a ground of random colour, alpha cannot be faked with paint."""
    if images.shape[1] in (1, 3):
        return images.expand(-1, 3, -1, -1)
    ground = 2 * torch.rand(len(images), 3, 1, 1, device=images.device) - 1
    return ground + (images[:, :-1] - ground) * (images[:, -1:] + 1) / 2


def _moments(x: Tensor) -> Tensor:
    return torch.stack([x.mean((0, 2, 3)), x.square().mean((0, 2, 3))])


class Standardizer(nn.Module):
    """Brings each channel of real pictures to about unit variance, whatever the backbone."""

    scale: Tensor
    shift: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("shift", torch.zeros(channels))

    def fit(self, mean: Tensor, mean_square: Tensor) -> None:
        variance = (mean_square - mean.square()).clamp(min=0)
        # A channel that is silent on the data would otherwise be amplified without bound.
        self.scale.copy_((variance + 0.1 * variance.mean() + 1e-4).rsqrt())
        self.shift.copy_(-mean * self.scale)

    def forward(self, x: Tensor) -> Tensor:
        scale, shift = (part.to(x.dtype)[:, None, None] for part in (self.scale, self.shift))
        return x * scale + shift


def patch_head(inputs: int, outputs: int, width: int, level: int) -> nn.Sequential:
    """A logit for each place. The finest map is thinned; the coarsest sees widely already."""
    size, stride = (1 if level == 3 else 3), (2 if level == 0 else 1)
    return nn.Sequential(
        *(SpectralConv(inputs, width, 1), nn.LeakyReLU(LEAKY_SLOPE)),
        *(SpectralConv(width, width, size, stride, size // 2), nn.LeakyReLU(LEAKY_SLOPE)),
        SpectralConv(width, outputs, 1),
    )


def pixel_head(inputs: int, outputs: int, size: int, width: int, most_width: int) -> nn.Sequential:
    """Halves the image down to 4x4, so it also sees what patches cannot: where things are."""
    head = nn.Sequential()
    while size > 4:
        width = min(width, most_width)
        head.extend([SpectralConv(inputs, width, 4, 2, 1), nn.LeakyReLU(LEAKY_SLOPE)])
        inputs, size, width = width, size // 2, 2 * width
    return head.append(SpectralConv(inputs, outputs, 3))
