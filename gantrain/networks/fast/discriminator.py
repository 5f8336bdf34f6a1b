"""Small patch discriminators on a frozen backbone's feature maps, and one on the pixels."""

import itertools
from collections.abc import Callable, Iterable
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.config.data import Size
from gantrain.networks.backbone.features import Backbone
from gantrain.networks.base import Discriminator, Features, Logits
from gantrain.networks.ops.layers import LEAKY_SLOPE, channels_last
from gantrain.networks.ops.shapes import area_resized, resized
from gantrain.networks.ops.spectral import SpectralConv


class FastDiscriminator(Discriminator):
    def __init__(
        self,
        *,
        image_size: int | str,
        channels: int,
        classes: int,
        guided: bool,
        pixel_width: int,  # of the pixel head's first layer, doubling from there
        most_pixel_width: int,
        patch_widths: list[int],  # for each of the backbone's maps, the finest first
        position_grid: int = 0,  # the side of each patch head's position embeddings, if any
        backbone: Backbone | None = None,
    ) -> None:
        super().__init__()
        # In a tuple, which hides its weights from checkpoints and optimisers.
        self._backbone = (backbone,) if backbone else ()
        inputs = [shape[0] for shape in backbone.shapes] if backbone else []
        self.standardizers = nn.ModuleList(map(Standardizer, inputs))
        outputs = 1 + classes  # a logit, and what each class adds to it
        size, widths = Size.of(image_size), patch_widths[: len(inputs)]
        self.heads = nn.ModuleList(
            [pixel_head(channels + guided, outputs, size, pixel_width, most_pixel_width)]
        )
        for level, (count, width) in enumerate(zip(inputs, widths, strict=True)):
            self.heads.append(patch_head(count + guided, outputs, width, level))
        # Without these, a patch head cannot tell that a wheel belongs at the bottom.
        self.position_embeddings = nn.ParameterList(
            torch.zeros(1, width, position_grid, position_grid) for width in widths if position_grid
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for backbone in self._backbone:  # so that `.to()` moves it too
            backbone._apply(fn, recurse)
        return super()._apply(fn, recurse)

    def extract_features(self, images: Tensor, guides: Tensor | None = None) -> Features:
        maps = zip(self.standardizers, self._backbone_maps(images), strict=True)
        features = [images, *(standardize(x) for standardize, x in maps)]
        if guides is not None:
            features = [
                torch.cat([x, area_resized(guides, x.shape[2:]).to(x.dtype)], 1) for x in features
            ]
        return list(map(channels_last, features))

    def forward(self, features: Features, labels: Tensor | None = None) -> Logits:
        class_weights = None if labels is None else F.pad(labels, (1, 0), value=1)[:, :, None, None]
        embeddings = [None, *self.position_embeddings]
        all_logits = []
        for head, x, embedding in itertools.zip_longest(self.heads, features, embeddings):
            *hidden, output = head.children()
            for layer in hidden:
                x = layer(x)
            logits = output(x)
            if class_weights is not None:
                logits = (logits * class_weights).sum(1, keepdim=True)
            if embedding is not None:
                logits = logits + (x * resized(embedding, x.shape[2:])).sum(1, keepdim=True)
            all_logits.append(logits)
        return all_logits

    def layers_from_input(self) -> list[list[nn.Parameter]]:
        """A layer is the convolutions at one depth, across all heads."""
        hidden = [list(head.children())[:-1:2] for head in self.heads]
        return [
            [parameter for conv in layer if conv for parameter in conv.parameters()]
            for layer in itertools.zip_longest(*hidden)
        ]

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        if self._backbone:
            moments = [[_moments(x) for x in self._backbone_maps(images)] for images in batches]
            by_map = zip(*moments, strict=True)
            for standardizer, own in zip(self.standardizers, by_map, strict=True):
                assert isinstance(standardizer, Standardizer)
                standardizer.fit(*torch.stack(own).mean(0))

    def normalized_weights(self) -> list[nn.Parameter]:
        return [conv.weight for conv in self._convs()]  # type: ignore[misc]

    def after_update(self) -> None:
        for conv in self._convs():
            conv.refine_norm()

    def _convs(self) -> list[SpectralConv]:
        return [module for module in self.modules() if isinstance(module, SpectralConv)]

    def _backbone_maps(self, images: Tensor) -> Features:
        return self._backbone[0](as_rgb(images)) if self._backbone else []


def as_rgb(images: Tensor) -> Tensor:
    """The background of transparent images is random, so a generator cannot paint it instead."""
    if images.shape[1] in (1, 3):
        return images.expand(-1, 3, -1, -1)
    background = 2 * torch.rand(len(images), 3, 1, 1, device=images.device) - 1
    return background + (images[:, :-1] - background) * (images[:, -1:] + 1) / 2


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
        # A channel that is constant on the data would otherwise be amplified without bound.
        self.scale.copy_((variance + 0.1 * variance.mean() + 1e-4).rsqrt())
        self.shift.copy_(-mean * self.scale)

    def forward(self, x: Tensor) -> Tensor:
        scale, shift = (part.to(x.dtype)[:, None, None] for part in (self.scale, self.shift))
        return x * scale + shift


def patch_head(inputs: int, outputs: int, width: int, level: int) -> nn.Sequential:
    """A logit for each position. The finest map is strided, and the coarsest needs no 3x3."""
    size, stride = (1 if level == 3 else 3), (2 if level == 0 else 1)
    return nn.Sequential(
        *(SpectralConv(inputs, width, 1), nn.LeakyReLU(LEAKY_SLOPE)),
        *(SpectralConv(width, width, size, stride, size // 2), nn.LeakyReLU(LEAKY_SLOPE)),
        SpectralConv(width, outputs, 1),
    )


def pixel_head(inputs: int, outputs: int, size: Size, width: int, max_width: int) -> nn.Sequential:
    """Halves the image until its shorter side is about 4, so it sees colour and layout."""
    head, side = nn.Sequential(), min(size)
    while side >= 6:
        width = min(width, max_width)
        head.extend([SpectralConv(inputs, width, 4, 2, 1), nn.LeakyReLU(LEAKY_SLOPE)])
        inputs, side, width = width, side // 2, 2 * width
    return head.append(SpectralConv(inputs, outputs, 3))
