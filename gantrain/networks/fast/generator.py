"""A light generator after FastGAN (Liu et al., 2021): gated blocks, and gates that skip ahead."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.base import Generator, Inputs
from gantrain.networks.ops.guidance import Guidance
from gantrain.networks.ops.layers import channels_last, sizes_up_to, unit_rms

_GATE_REACH = 4  # A map gates the channels of the one that is 2**4 times its size.
_CLASS_DIM = 32
_CLASS_GAIN = 1 / 8  # so that classes take hold after the latent has


class FastGenerator(Generator):
    def __init__(
        self,
        *,
        widths: list[int],  # channels at 4, 8, 16, ... pixels
        channels: int,
        latent_dim: int,
        classes: int,
        guided: bool,
    ) -> None:
        super().__init__(
            latent_dim=latent_dim,
            image_size=2 ** (len(widths) + 1),
            channels=channels,
            num_ws=1,
            classes=classes,
            guided=guided,
        )
        class_dim = _CLASS_DIM if classes else 0
        self.embedding = nn.Parameter(torch.randn(classes, class_dim)) if classes else None
        # Only the latent may lay a picture out. Given the class too, the stem comes to ignore the
        # latent, and draws one picture for each class.
        self.stem = nn.Linear(latent_dim, 4 * 4 * 2 * widths[0], bias=False)
        self.stem_activation = GatedNorm(widths[0])
        self.blocks = nn.ModuleList(
            Block(inputs, outputs, size, class_dim, guided, is_noisy=size < self.image_size)
            for inputs, outputs, size in zip(
                widths, widths[1:], sizes_up_to(self.image_size)[1:], strict=False
            )
        )
        self.gates = nn.ModuleList(map(Gate, widths, widths[_GATE_REACH:]))
        self.to_image = nn.Conv2d(widths[-1], channels, 3, padding=1)

    def styles(self, z: Tensor, labels: Tensor | None = None, truncation: float = 1.0) -> Tensor:
        """One slot: the latent, and after it the class."""
        style = unit_rms(z) * truncation
        if self.embedding is not None:
            assert labels is not None
            style = torch.cat([style, labels @ self.embedding], 1)
        return style[:, None]

    def synthesize(self, styles: Tensor, guides: Tensor | None = None) -> Tensor:
        z, embedded_class = styles[:, 0, : self.latent_dim], styles[:, 0, self.latent_dim :]
        x = self.stem(z).unflatten(1, (4, 4, -1)).permute(0, 3, 1, 2)
        maps = [self.stem_activation(x)]
        for block in self.blocks:
            x = block(maps[-1], embedded_class, guides)
            if (source := len(maps) - _GATE_REACH) >= 0:
                x = x * self.gates[source](maps[source])
            maps.append(x)
        return self.to_image(maps[-1])

    def calibrate(self, batches: Iterable[Inputs]) -> None:
        norms = [module for module in self.modules() if isinstance(module, GatedNorm)]
        for count, inputs in enumerate(batches, 1):
            for norm in norms:
                norm.averaging_rate = 1 / count
            self(*inputs)
        for norm in norms:
            norm.averaging_rate = 0.0


class Block(nn.Module):
    """Doubles the size, and may add noise for the next block to make texture of."""

    noise: Tensor

    def __init__(
        self, inputs: int, outputs: int, size: int, class_dim: int, guided: bool, *, is_noisy: bool
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, 2 * outputs, 3, bias=False)
        self.noise_strength = nn.Parameter(torch.zeros(2 * outputs, 1, 1)) if is_noisy else None
        if is_noisy:
            self.register_buffer("noise", torch.randn(size, size))
        self.class_shift = nn.Linear(class_dim, 2 * outputs, bias=False) if class_dim else None
        self.guidance = Guidance(2 * outputs) if guided else None
        self.activation = GatedNorm(outputs)

    def forward(self, x: Tensor, embedded_class: Tensor, guides: Tensor | None) -> Tensor:
        x = enlarge_and_convolve(x, self.conv.weight)
        if self.guidance:
            x = self.guidance(x, guides)
        if self.noise_strength is not None:
            noise = self.noise
            if self.training:
                noise = torch.randn(len(x), 1, *noise.shape, device=x.device)
            x = torch.addcmul(x, noise.to(x.dtype), self.noise_strength.to(x.dtype))
        shift = self.class_shift(_CLASS_GAIN * embedded_class) if self.class_shift else None
        return self.activation(x, shift)


def plain_enlarge_and_convolve(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv2d(F.interpolate(x, scale_factor=2), weight, padding=1)


def enlarge_and_convolve(x: Tensor, weight: Tensor) -> Tensor:
    """The same with 4 products for each output, not 9: taps that meet one repeated pixel are
    summed beforehand, which makes a 4x4 kernel for a transposed convolution.
    """
    weight = F.pad(weight, (1, 1, 1, 1))
    weight = weight[:, :, 1:] + weight[:, :, :-1]
    weight = weight[..., 1:] + weight[..., :-1]
    return F.conv_transpose2d(x, channels_last(weight.flip(2, 3).transpose(0, 1)), None, 2, 1)


class GatedNorm(nn.Module):
    """Batch norm, and then half of the channels gate the others.

    Training keeps no running statistics, which would differ from process to process.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2 * outputs))
        self.bias = nn.Parameter(torch.zeros(2 * outputs))
        self.register_buffer("mean", torch.zeros(2 * outputs), persistent=False)
        self.register_buffer("variance", torch.ones(2 * outputs), persistent=False)
        self.averaging_rate = 0.0  # above 0 only while calibrating

    def forward(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        """`shift`, [N, channels], is added after the norm."""
        mean, variance = (None, None) if self.training else (self.mean, self.variance)
        uses_batch = self.training or self.averaging_rate > 0
        x = F.batch_norm(x, mean, variance, self.weight, self.bias, uses_batch, self.averaging_rate)
        if shift is not None:
            x = x + shift[:, :, None, None]
        # Split along the last axis, which keeps the gradient channels-last too. F.glu would take
        # the sigmoid of a strided half, which is several times slower on a CPU.
        values, gates = x.permute(0, 2, 3, 1).chunk(2, 3)
        return (values * gates.contiguous().sigmoid()).permute(0, 3, 1, 2)


class Gate(nn.Module):
    """From a small map, one factor for each channel of a large one."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(4 * 4 * inputs, outputs)
        self.excite = nn.Linear(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = F.avg_pool2d(x, x.shape[-1] // 4).permute(0, 2, 3, 1).flatten(1)
        return self.excite(F.silu(self.squeeze(x))).sigmoid()[:, :, None, None]
