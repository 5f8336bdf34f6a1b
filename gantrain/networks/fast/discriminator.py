"""Small patch discriminators on a frozen backbone's feature maps, and one on the pixels.

They see a large picture reduced, so their cost does not grow with it. Others see its detail, in
a random crop at full resolution.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.config.method import DETAIL_RATIO
from gantrain.config.size import Size
from gantrain.networks.backbone.features import Backbone
from gantrain.networks.base import Discriminator, Features, Logits
from gantrain.networks.ops.layers import LEAKY_SLOPE, channels_last
from gantrain.networks.ops.platform import compute_dtype, constant, safe_for_batch_norm
from gantrain.networks.ops.shapes import area_resized, random_crops, resizing_matrix
from gantrain.networks.ops.spectral import SpectralConv, normalized_parameters, power_iteration

_CLASSIFIER_GAIN = 0.1  # It has many inputs, so the heads' learning rate would be too high for it.


class FastDiscriminator(Discriminator):
    can_join_batches = True
    _spectral_norms: Sequence[Tensor] | None = None

    def __init__(
        self,
        *,
        image_size: int | str,
        channels: int,
        classes: int,
        guided: int,
        pixel_width: int,  # of the pixel head's first layer, doubling from there
        most_pixel_width: int,
        patch_widths: list[int],  # for each of the backbone's maps
        position_grid: int = 0,  # the side of each patch head's position embeddings, if any
        code_dim: int = 0,
        has_classifier: bool = False,  # a linear one, on all but the backbone's finest stages
        halvings: int = 0,  # of the picture's sides, for the pixel head
        detail_maps: int = 0,  # how many of the backbone's finest stages see a crop too
        backbone: Backbone | None = None,
    ) -> None:
        super().__init__()
        self.code_dim, self.classes = code_dim, classes
        # In a tuple, which hides its weights from checkpoints and optimisers.
        self._backbone: tuple[Backbone, ...] = (backbone,) if backbone else ()
        inputs = [shape[0] for shape in backbone.shapes] if backbone else []
        self.standardizers = nn.ModuleList(map(Standardizer, inputs))
        outputs = 1 + code_dim + classes  # a logit, and what the code and each class add to it
        size, widths = Size.of(image_size).halved(halvings), patch_widths[: len(inputs)]
        self._pixel_shape = size[::-1]

        def heads(maps: int) -> list[nn.Module]:
            pixels = pixel_head(channels + guided, outputs, size, pixel_width, most_pixel_width)
            patches = (patch_head(inputs[n] + guided, outputs, widths[n], n) for n in range(maps))
            return [pixels, *patches]

        self.heads = nn.ModuleList(heads(len(inputs)))
        self.detail_heads = nn.ModuleList(heads(detail_maps) if halvings else [])
        # Without these, a patch head cannot tell that a wheel belongs at the bottom.
        self.position_embeddings = nn.ParameterList(
            torch.zeros(1, width, position_grid, position_grid) for width in widths if position_grid
        )
        self._classified_channels = inputs[max(backbone.stages - 2, 0) :] if backbone else []
        weight = torch.zeros(classes, sum(self._classified_channels))
        self.classifier = nn.Parameter(weight) if has_classifier else None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for backbone in self._backbone:  # so that `.to()` moves it too
            backbone._apply(fn, recurse)
        return super()._apply(fn, recurse)

    def extract_features(self, images: Tensor, guides: Tensor | None = None) -> Features:
        """For each of `heads`, and then for those `detail_heads` that the size has a use for."""
        features = self._with_guides(images, self._backbone_maps(images), guides)
        return features + self._detail_features(features[0], images.shape[1])

    def _detail_features(self, pixels: Tensor, channels: int) -> Features:
        """`pixels` holds the images' `channels`, and then any guide's."""
        if not self.detail_heads:
            return []
        (height, width), stages = self._pixel_shape, len(self.detail_heads) - 1
        shape = self._backbone[0].input_shape if stages else self._pixel_shape
        if not stages or min(pixels.shape[2] / shape[0], pixels.shape[3] / shape[1]) < DETAIL_RATIO:
            return [random_crops(pixels, self._pixel_shape)]
        crops = random_crops(pixels, shape)
        images, guides = crops[:, :channels], crops[:, channels:]
        maps = self._backbone[0].first_maps(as_rgb(images))[:stages]
        _, *maps = self._with_guides(images, maps, guides if guides.numel() else None)
        return [channels_last(crops[:, :, :height, :width]), *maps]

    def _with_guides(self, images: Tensor, maps: Features, guides: Tensor | None) -> Features:
        pairs = zip(self.standardizers, maps, strict=False)
        features = [images, *(standardize(x) for standardize, x in pairs)]
        if guides is not None:
            features = [
                torch.cat([x, area_resized(guides, x.shape[2:]).to(x.dtype)], 1) for x in features
            ]
        return list(map(channels_last, features))

    def forward(self, features: Features, labels: Tensor | None = None) -> Logits:
        output_weights = self._output_weights(labels, features[0])
        embeddings = [None, *self.position_embeddings]
        convs = _convs_in(self)
        # Frozen, as in the generator's update, the weights still have the last update's norms.
        known_norms = None if convs[-1].weight.requires_grad else self._spectral_norms
        pairs = normalized_parameters(convs, compute_dtype(features[0]), known_norms)
        parameters = dict(zip(convs, pairs, strict=True))
        all_logits = []
        heads = [*self.heads, *self.detail_heads][: len(features)]
        if self.detail_heads:
            features = [area_resized(features[0], self._pixel_shape), *features[1:]]
        for head, x, embedding in itertools.zip_longest(heads, features, embeddings):
            *hidden, output = _convs_in(head)
            for conv in hidden:
                x = F.leaky_relu(
                    F.conv2d(x, *parameters[conv], conv.stride, conv.padding), LEAKY_SLOPE
                )
            logits = F.conv2d(x, *parameters[output])
            if output_weights is not None:
                logits = (logits * output_weights).sum(1, keepdim=True)
            if embedding is not None:
                logits = logits + _projected(x, embedding)
            all_logits.append(logits)
        return all_logits

    def class_logits(self, features: Features) -> Tensor | None:
        if self.classifier is None:
            return None
        counts = self._classified_channels
        maps = zip(features[: len(self.heads)][-len(counts) :], counts, strict=True)
        pooled = [x[:, :count].float().mean((2, 3)) for x, count in maps]  # without the guide
        return _CLASSIFIER_GAIN * F.linear(torch.cat(pooled, 1), self.classifier)

    def _output_weights(self, labels: Tensor | None, images: Tensor) -> Tensor | None:
        """[N, outputs, 1, 1], for a projection discriminator. A missing code counts as zero."""
        if labels is None and not self.code_dim:
            return None
        labels = images.new_zeros(len(images), 0) if labels is None else labels
        if missing := self.code_dim + self.classes - labels.shape[1]:
            labels = F.pad(labels, (missing, 0))
        return F.pad(labels, (1, 0), value=1)[:, :, None, None]

    def layers_from_input(self) -> list[list[nn.Parameter]]:
        """A layer is the convolutions at one depth, across all heads."""
        hidden = [_convs_in(head)[:-1] for head in (*self.heads, *self.detail_heads)]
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

    def cast_frozen_weights(self, dtype: torch.dtype) -> None:
        for backbone in self._backbone:
            backbone.cast_convolutions(dtype)

    def normalized_weights(self) -> list[nn.Parameter]:
        return [conv.weight for conv in _convs_in(self)]  # type: ignore[misc]

    def after_update(self) -> None:
        self._spectral_norms = power_iteration(_convs_in(self))

    def _backbone_maps(self, images: Tensor) -> Features:
        return self._backbone[0](as_rgb(images)) if self._backbone else []


def _convs_in(module: nn.Module) -> list[SpectralConv]:
    return [layer for layer in module.modules() if isinstance(layer, SpectralConv)]


def _projected(x: Tensor, embedding: Tensor) -> Tensor:
    """[N, 1, H, W]: each position's features, projected on that position's embedding."""
    matrix = resizing_matrix(embedding.shape[2:], x.shape[2:], "bilinear", x.dtype, x.device)
    vectors = matrix.T @ embedding.flatten(2).squeeze(0).T  # [positions, width]
    return (x * vectors.unflatten(0, x.shape[2:]).permute(2, 0, 1)).sum(
        1, keepdim=True, dtype=x.dtype
    )


def as_rgb(images: Tensor) -> Tensor:
    """The background of transparent images is random, so a generator cannot paint it instead."""
    if images.shape[1] in (1, 3):
        return images.expand(-1, 3, -1, -1)
    background = 2 * torch.rand(len(images), 3, 1, 1, device=images.device) - 1
    return background + (images[:, :-1] - background) * (images[:, -1:] + 1) / 2


def _moments(x: Tensor) -> Tensor:
    return torch.stack([x.float().mean((0, 2, 3)), x.float().square().mean((0, 2, 3))])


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
        # One kernel each way, also for 16-bit features.
        zeros, ones = (constant((value,) * x.shape[1], x.device) for value in (0.0, 1.0))
        return F.batch_norm(safe_for_batch_norm(x), zeros, ones, self.scale, self.shift, eps=1e-12)


def patch_head(inputs: int, outputs: int, width: int, level: int) -> nn.Module:
    """A logit for each position. The finest map is strided, and the coarsest needs no 3x3."""
    size, stride = (1 if level == 3 else 3), (2 if level == 0 else 1)
    return _head(
        SpectralConv(inputs, width, 1),
        SpectralConv(width, width, size, stride, size // 2),
        SpectralConv(width, outputs, 1),
    )


def pixel_head(inputs: int, outputs: int, size: Size, width: int, max_width: int) -> nn.Module:
    """Halves the image until its shorter side is about 4, so it sees colour and layout."""
    hidden, side = [], min(size)
    while side >= 6:
        width = min(width, max_width)
        hidden.append(SpectralConv(inputs, width, 4, 2, 1))
        inputs, side, width = width, side // 2, 2 * width
    return _head(*hidden, SpectralConv(inputs, outputs, 3))


def _head(*convs: SpectralConv) -> nn.Module:
    """Checkpoints number the convolutions 0, 2, 4, as if the activations were layers too."""
    return nn.ModuleDict({str(2 * index): conv for index, conv in enumerate(convs)})
