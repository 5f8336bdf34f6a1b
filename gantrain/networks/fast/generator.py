"""A light generator after FastGAN (Liu et al., 2021): gated blocks with skip-layer excitation."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.base import Generator, Inputs
from gantrain.networks.ops.guidance import Guidance
from gantrain.networks.ops.layers import unit_rms
from gantrain.networks.ops.platform import (
    compute_dtype,
    constant,
    safe_for_batch_norm,
    uses_gpu_path,
)
from gantrain.networks.ops.shapes import Pyramid, area_resized, interpolated, wrapped
from gantrain.runtime.precision import full_precision

_GATE_DISTANCE = 4  # A map gates the channels of the one that is this many levels above it.
POOLED_SIDE = 4  # of the map that a gate reads
_CLASS_DIM = 32
# Folds nearest upsampling and a 3-tap kernel into a 4-tap transposed kernel, in 1D and 2D.
_ROW_TAPS = ((0, 0, 1), (0, 1, 1), (1, 1, 0), (1, 0, 0))
_FOLDED_TAPS = tuple(
    tuple(a * b for a in down for b in across) for down in _ROW_TAPS for across in _ROW_TAPS
)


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
        **spec: Any,
    ) -> None:
        pyramid = Pyramid.of(len(widths), image_size, first_map)
        num_ws = len(widths) if mapping_width else 1
        super().__init__(image_size=str(pyramid.image), num_ws=num_ws, **spec)
        self.pyramid, self.resize, self.class_gain = pyramid, resize, class_gain
        if coarse_outputs and pyramid.image.area <= 256**2:
            self.calibration_batch_size = 32  # as before it grew, so that its pictures are the same
        class_dim = _CLASS_DIM if self.classes else 0
        self.embedding = nn.Parameter(torch.randn(self.classes, class_dim)) if class_dim else None
        # The stem never sees the class. If it did, it could collapse to one picture per class.
        self.stem = nn.Linear(self.latent_dim, pyramid.first_map.area * 2 * widths[0], bias=False)
        self.stem_activation = GatedNorm(widths[0])
        self.mapping = _mapping(self.latent_dim, mapping_width) if mapping_width else None
        self.blocks = nn.ModuleList(
            Block(
                *widths[level - 1 : level + 1],
                class_dim=class_dim,
                style_dim=mapping_width,
                residual=level <= residual_levels,
                guided=self.example_guides is not None,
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

    def styles(self, z: Tensor, labels: Tensor | None = None, truncation: float = 1.0) -> Tensor:
        """Each level's w is the normalised latent, followed by the class embedding."""
        w = unit_rms(z) * truncation
        if self.embedding is not None:
            assert labels is not None
            w = torch.cat([w, labels @ self.embedding], 1)
        return w[:, None].expand(-1, self.num_ws, -1)

    def render(self, ws: Tensor, guides: Tensor | None) -> Tensor:
        if guides is not None:
            guides = self.pyramid.to_canvas(guides, resize=self.resize)
        image = None
        for level, x in enumerate(maps := self.feature_maps(ws, guides)):
            if image is not None:
                image = wrapped(_upsample_image, image, self.tileable)
            is_last = level == len(maps) - 1
            if is_last or str(level) in self.coarse_to_image:
                output = self.to_image if is_last else self.coarse_to_image[str(level)]
                detail = wrapped(output, x, self.tileable)
                image = detail if image is None else image + detail
        assert image is not None
        return self.pyramid.to_image(image, resize=self.resize)

    def feature_maps(self, ws: Tensor, guides: Tensor | None) -> list[Tensor]:
        ws = ws.expand(-1, self.pyramid.levels, -1).transpose(0, 1)
        zs, classes = ws[:, :, : self.latent_dim], ws[1:, :, self.latent_dim :]
        if self.classes:
            classes = self.class_gain * classes
        styles = self.mapping(zs[1:]) if self.mapping else zs[1:]
        x = self.stem(zs[0]).unflatten(1, (*self.pyramid.shape_at(0), -1)).permute(0, 3, 1, 2)
        maps = [self.stem_activation(x)]
        for block, style, embedded_class in zip(self.blocks, styles, classes, strict=True):
            assert isinstance(block, Block)
            noise = None if block.noise_strength is None else self.noise(block.noise, x.shape[0])
            x = block(maps[-1], style, embedded_class, guides, noise)
            if (source := len(maps) - _GATE_DISTANCE) >= 0:
                x = x * self.gates[source](maps[source])
            maps.append(x)
        return maps

    def calibrate(self, batches: Iterable[Inputs]) -> None:
        norms = [module for module in self.modules() if isinstance(module, GatedNorm)]
        for count, inputs in enumerate(batches, 1):
            for norm in norms:
                norm.momentum = 1 / count
            self(*inputs)
        for norm in norms:
            norm.momentum = 0.0

    def normalized_weights(self) -> list[nn.Parameter]:
        convs = [part.conv for part in self.modules() if isinstance(part, Block | Residual)]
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
        super().rescale_normalized_weights(rms)


def _upsample_image(image: Tensor) -> Tensor:
    return interpolated(image, [2 * side for side in image.shape[2:]])


def _mapping(latent_dim: int, width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(latent_dim, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
    )


class Block(nn.Module):
    """Upsample, convolve, add guide and noise, normalise, shift by style and class, and gate."""

    noise: Tensor

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        class_dim: int,
        style_dim: int,
        residual: bool,
        guided: bool,
        wrap: bool,
        noise_shape: tuple[int, int] | None,  # None in the last block, where noise would be visible
    ) -> None:
        super().__init__()
        self.conv, self.wrap = nn.Conv2d(inputs, 2 * outputs, 3, bias=False), wrap
        self.noise_strength = nn.Parameter(torch.zeros(2 * outputs, 1, 1)) if noise_shape else None
        if noise_shape:
            self.register_buffer("noise", torch.randn(noise_shape))
        self.class_shift = nn.Linear(class_dim, 2 * outputs, bias=False) if class_dim else None
        self.guidance = Guidance(2 * outputs, wrap) if guided else None
        self.activation = GatedNorm(outputs)
        self.style_shift = nn.Linear(style_dim, 2 * outputs, bias=False) if style_dim else None
        if self.style_shift:
            nn.init.zeros_(self.style_shift.weight)
        self.residual = Residual(outputs, wrap) if residual else None

    def forward(
        self,
        x: Tensor,
        style: Tensor,
        embedded_class: Tensor,
        guides: Tensor | None,
        noise: Tensor | None,
    ) -> Tensor:
        x = wrapped(partial(upsample_and_convolve, weight=self.conv.weight), x, self.wrap)
        if self.guidance:
            x = self.guidance(x, guides)
        if noise is not None and self.noise_strength is not None:
            x = torch.addcmul(x, noise.to(x.dtype), self.noise_strength.to(x.dtype))
        shift = self.style_shift(style) if self.style_shift else None
        if self.class_shift:
            by_class = self.class_shift(embedded_class)
            shift = by_class if shift is None else shift + by_class
        x = self.activation(x, shift)
        return self.residual(x) if self.residual else x


class Residual(nn.Module):
    def __init__(self, width: int, wrap: bool) -> None:
        super().__init__()
        self.conv, self.wrap = nn.Conv2d(width, 2 * width, 3, padding=1, bias=False), wrap
        self.activation = GatedNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.activation(wrapped(self.conv, x, self.wrap))


def plain_upsample_and_convolve(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv2d(F.interpolate(x, scale_factor=2), weight, padding=1)


def upsample_and_convolve(x: Tensor, weight: Tensor) -> Tensor:
    """The same with 4 products per output, not 9, as a transposed convolution.

    Taps that would meet the same repeated pixel are summed first, which gives a 4x4 kernel.
    """
    taps = constant(_FOLDED_TAPS, weight.device, compute_dtype(weight))  # [16, 9]
    folded = taps @ weight.permute(1, 2, 3, 0).flatten(1, 2)  # [inputs, 16, outputs]
    return F.conv_transpose2d(x, folded.unflatten(1, (4, 4)).permute(0, 3, 1, 2), None, 2, 1)


class GatedNorm(nn.Module):
    """Batch norm, then a gated linear unit.

    Training keeps no running statistics, because they would differ between ranks.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2 * outputs))
        self.bias = nn.Parameter(torch.zeros(2 * outputs))
        self.register_buffer("mean", torch.zeros(2 * outputs), persistent=False)
        self.register_buffer("variance", torch.ones(2 * outputs), persistent=False)
        self.momentum = 0.0  # above 0 only while calibrating

    def forward(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        """`shift`, [N, channels], is added after the norm."""
        mean, variance = (None, None) if self.training else (self.mean, self.variance)
        uses_batch = self.training or self.momentum > 0
        x = F.batch_norm(
            safe_for_batch_norm(x),
            mean,
            variance,
            self.weight,
            self.bias,
            uses_batch,
            self.momentum,
        )
        if shift is not None:
            x = x + shift[:, :, None, None]
        if uses_gpu_path(x):
            return F.glu(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        # Splitting the last axis keeps the gradient channels-last. F.glu would take the sigmoid
        # of a strided half, which is several times slower on a CPU.
        values, gates = x.permute(0, 2, 3, 1).chunk(2, 3)
        return (values * gates.contiguous().sigmoid()).permute(0, 3, 1, 2)


class Gate(nn.Module):
    """Skip-layer excitation: from a small map, one factor for each channel of a large one."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(POOLED_SIDE**2 * inputs, outputs)
        self.excite = nn.Linear(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        pooled = area_resized(x, (POOLED_SIDE,) * 2).permute(0, 2, 3, 1).flatten(1)
        with full_precision(x.device):  # Casting these small weights would cost more kernels.
            factors = self.excite(F.silu(self.squeeze(pooled.float()))).sigmoid()
        return factors.to(x.dtype)[:, :, None, None]
