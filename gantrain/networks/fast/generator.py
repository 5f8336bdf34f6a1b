"""A light generator after FastGAN (Liu et al., 2021): gated blocks with skip-layer excitation."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gantrain.networks.base import Generator, Inputs
from gantrain.networks.fast.layers import Block, Encoder, Gate, GatedConv, GatedNorm
from gantrain.networks.ops.guidance import Guidance
from gantrain.networks.ops.layers import unit_rms
from gantrain.networks.ops.platform import (
    constant,
)
from gantrain.networks.ops.shapes import Pyramid, interpolated, wrapped
from gantrain.networks.prior import MixturePrior

_GATE_DISTANCE = 4  # A map gates the channels of the one that is this many levels above it.
_CLASS_DIM = 32
_LUMA = (0.299, 0.587, 0.114)


class FastGenerator(Generator):
    def __init__(
        self,
        *,
        widths: list[int],  # channels at each level, from the first map
        image_size: int | str | None = None,
        first_map: Sequence[int] = (4, 4),
        resize: bool = False,  # from the last map to the image, which is otherwise cropped
        coarse_outputs: Sequence[int] = (),  # levels that were the last before the model grew
        class_gain: float = 1 / 8,  # If classes start too strong, the latent is ignored.
        residual_levels: int = 0,  # So many blocks, from the first, have a second convolution.
        mapping_width: int = 0,  # With 0, the latent enters only at the first map.
        prior: dict[str, int] | None = None,  # its `components` and `codes`
        encoder_widths: Sequence[int] = (),  # The levels past these read the guide itself.
        keeps_luma: bool = False,  # of the guide, so that only the colours are generated
        **spec: Any,
    ) -> None:
        pyramid = Pyramid.of(len(widths), image_size, first_map)
        num_ws = len(widths) if mapping_width else 1
        super().__init__(image_size=str(pyramid.image), num_ws=num_ws, **spec)
        self.pyramid, self.resize, self.class_gain = pyramid, resize, class_gain
        self.keeps_luma = keeps_luma
        self.prior = MixturePrior(**prior, classes=self.classes) if prior else None
        if coarse_outputs and pyramid.image.area <= 256**2:
            self.calibration_batch_size = 32  # as before it grew, so that its pictures are the same
        class_dim = _CLASS_DIM if self.classes else 0
        self.embedding = nn.Parameter(torch.randn(self.classes, class_dim)) if class_dim else None
        # The stem never sees the class. If it did, it could collapse to one picture per class.
        self.stem = nn.Linear(self.latent_dim, pyramid.first_map.area * 2 * widths[0], bias=False)
        self.stem_activation = GatedNorm(widths[0])
        self.mapping = _mapping(self.latent_dim, mapping_width) if mapping_width else None
        encoded = encoder_widths[: len(widths)]
        self.encoder = Encoder(self.guided, encoded, self.tileable) if encoded else None
        self.stem_guidance = Guidance(encoded[0], 2 * widths[0], size=1) if encoded else None

        def guidance(level: int) -> Guidance | None:
            if level < len(encoded):
                return Guidance(encoded[level], 2 * widths[level], size=1)
            return Guidance(self.guided, 2 * widths[level], self.tileable) if self.guided else None

        self.blocks = nn.ModuleList(
            Block(
                *widths[level - 1 : level + 1],
                class_dim=class_dim,
                style_dim=mapping_width,
                residual=level <= residual_levels,
                guidance=guidance(level),
                wrap=self.tileable,
                noise_shape=pyramid.shape_at(level) if level < len(widths) - 1 else None,
            )
            for level in range(1, len(widths))
        )
        self.gates = nn.ModuleList(map(Gate, widths, widths[_GATE_DISTANCE:]))
        self.to_image = nn.Conv2d(widths[-1], self.channels, 3, padding=1)
        self.coarse_to_image = nn.ModuleDict(
            {str(n): nn.Conv2d(widths[n], self.channels, 3, padding=1) for n in coarse_outputs}
        )
        for detail in [*self.coarse_to_image.values(), self.to_image][1:]:
            for parameter in detail.parameters():  # A level adds nothing until it is trained.
                nn.init.zeros_(parameter)

    def styles(self, z: Tensor, labels: Tensor | None = None, truncation: float = 1.0) -> Tensor:
        """Each level's w is the normalised latent, followed by the class embedding."""
        if self.prior and not self.training:  # Training's latents hold real codes already.
            z = self.prior(z, labels)
        w = unit_rms(z) * truncation
        if self.embedding is not None:
            assert labels is not None
            w = torch.cat([w, labels @ self.embedding], 1)
        return w[:, None].expand(-1, self.num_ws, -1)

    def render(self, ws: Tensor, guides: Tensor | None) -> Tensor:
        pyramid, image = self.pyramid.halved(self.halvings if self.training else 0), None
        on_canvas = None if guides is None else pyramid.to_canvas(guides, resize=self.resize)
        for level, x in enumerate(self.feature_maps(ws, on_canvas, pyramid.levels)):
            if image is not None:
                image = wrapped(_upsample_image, image, self.tileable)
            is_last = level == len(self.blocks)
            if is_last or str(level) in self.coarse_to_image:
                output = self.to_image if is_last else self.coarse_to_image[str(level)]
                detail = wrapped(output, x, self.tileable)
                image = detail if image is None else image + detail
        assert image is not None
        image = pyramid.to_image(image, resize=self.resize)
        return _with_luma(image, guides) if self.keeps_luma and guides is not None else image

    def feature_maps(self, ws: Tensor, guides: Tensor | None, levels: int) -> list[Tensor]:
        ws = ws.expand(-1, self.pyramid.levels, -1).transpose(0, 1)
        zs, classes = ws[:, :, : self.latent_dim], ws[1:, :, self.latent_dim :]
        if self.classes:
            classes = self.class_gain * classes
        styles = self.mapping(zs[1:]) if self.mapping else zs[1:]
        x = self.stem(zs[0]).unflatten(1, (*self.pyramid.shape_at(0), -1)).permute(0, 3, 1, 2)
        by_level = self.encoder(guides, self.pyramid) if self.encoder else []
        by_level += [guides] * levels
        if self.stem_guidance:
            x = self.stem_guidance(x, by_level[0])
        maps = [self.stem_activation(x)]
        inputs = zip(self.blocks, styles, classes, by_level[1:levels], strict=False)
        for block, style, embedded_class, guides in inputs:
            assert isinstance(block, Block)
            noise = None if block.noise_strength is None else self.noise(block.noise, x.shape[0])
            x = block(maps[-1], style, embedded_class, guides, noise)
            if (source := len(maps) - _GATE_DISTANCE) >= 0:
                x = x * self.gates[source](maps[source])
            maps.append(x)
        return maps

    def calibrate(self, batches: Iterable[Inputs]) -> None:
        if self.prior:
            self.prior.calibrate()
        norms = [module for module in self.modules() if isinstance(module, GatedNorm)]
        for count, inputs in enumerate(batches, 1):
            for norm in norms:
                norm.momentum = 1 / count
            self(*inputs)
        for norm in norms:
            norm.momentum = 0.0

    def normalized_weights(self) -> list[nn.Parameter]:
        convs = [part.conv for part in self.modules() if isinstance(part, Block | GatedConv)]
        return [layer.weight for layer in (self.stem, *convs)]  # type: ignore[misc]

    @torch.no_grad()
    def rescale_normalized_weights(self, rms: float) -> None:
        for block in self.blocks:  # What is added before a norm must be scaled along.
            assert isinstance(block, Block)
            factor = rms / block.conv.weight.square().mean().sqrt()
            if block.noise_strength is not None:
                block.noise_strength.mul_(factor)
            if block.guidance:
                block.guidance.conv.weight.mul_(factor)
        if self.stem_guidance:
            self.stem_guidance.conv.weight.mul_(rms / self.stem.weight.square().mean().sqrt())
        super().rescale_normalized_weights(rms)


def _upsample_image(image: Tensor) -> Tensor:
    return interpolated(image, [2 * side for side in image.shape[2:]])


def _with_luma(image: Tensor, luma: Tensor) -> Tensor:
    colors, alpha = image[:, :3], image[:, 3:]
    own = (colors * constant(_LUMA, image.device)[:, None, None]).sum(1, keepdim=True)
    return torch.cat([colors + (luma - own), alpha], 1)


def _mapping(latent_dim: int, width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(latent_dim, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
    )
