"""StyleGAN2's residual discriminator."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gantrain.networks.base import Discriminator, Features, Logits
from gantrain.networks.ops import resample
from gantrain.networks.ops.attention import equalised_attention
from gantrain.networks.ops.layers import ACTIVATION_GAIN, Conv, Linear, activate, channels_last
from gantrain.networks.ops.quantizer import Quantizer
from gantrain.networks.ops.shapes import Pyramid
from gantrain.networks.stylegan2.mapping import Mapping
from gantrain.runtime.precision import full_precision


class ResidualDiscriminator(Discriminator):
    def __init__(
        self,
        *,
        widths: list[int],  # channels at each level, from the smallest map
        channels: int,
        deviation_group: int,
        clamp: float | None,
        image_size: int | str | None = None,
        first_map: Sequence[int] = (4, 4),
        resize: bool = False,  # from the image to the largest map, which is otherwise padded
        classes: int = 0,
        guided: int = 0,
        attention_layers: Sequence[int] = (),  # blocks, counted from the first
        quantized_layers: Sequence[int] = (),
        codebook_size: int = 256,
        # Only imported models differ in these.
        residual: bool = True,
        label_dim: int | None = None,
        label_layers: int = 8,
        label_rate: float = 0.01,
    ) -> None:
        super().__init__()
        self.pyramid, self.resize = Pyramid.of(len(widths), image_size, first_map), resize
        self.can_join_batches = not quantized_layers
        self._blocks = []
        for number, level in enumerate(range(len(widths) - 1, 0, -1), 1):
            block = Block(
                *(channels + guided if number == 1 else 0, widths[level], widths[level - 1], clamp),
                residual=residual,
                attends=number in attention_layers,
                codebook_size=codebook_size if number in quantized_layers else 0,
            )
            self._blocks.append(block)
            self.add_module(f"b{4 << level}", block)
        self.embedding_dim = self.pyramid.first_map.area * widths[0]
        label_dim = label_dim or widths[0]
        self.b4 = Epilogue(
            widths[0], self.embedding_dim, label_dim if classes else 1, deviation_group, clamp
        )
        self.mapping = Mapping(0, classes, label_dim, label_layers, label_rate) if classes else None

    def forward(self, features: Features, labels: Tensor | None = None) -> Logits:
        return self.logits_and_loss(features, labels)[0]

    def joint_logits_and_loss(
        self, features: Features, labels: Tensor | None
    ) -> tuple[Logits, Tensor | float]:
        return self.logits_and_loss(features, labels, parts=2)

    def logits_and_loss(
        self, features: Features, labels: Tensor | None, parts: int = 1
    ) -> tuple[Logits, Tensor | float]:
        x, auxiliary_loss = self._run_blocks(features[0])
        x = self.b4(x, parts)
        if self.mapping:
            x = (x * self.projection(labels)).sum(1, keepdim=True)
        return [x], auxiliary_loss

    def projection(self, labels: Tensor | None) -> Tensor:
        """The label's embedding, onto which the last layer's output is projected."""
        assert self.mapping
        weights = self.mapping(None, labels)
        return weights / math.sqrt(weights.shape[1])

    def embed(self, images: Tensor) -> Tensor:
        return self._run_blocks(images)[0].flatten(1)

    def _run_blocks(self, images: Tensor) -> tuple[Tensor, Tensor | float]:
        x, auxiliary_loss = channels_last(self.pyramid.to_canvas(images, resize=self.resize)), 0.0
        for block in self._blocks:
            x, loss = block(x)
            auxiliary_loss = auxiliary_loss + loss
        return x, auxiliary_loss

    def layers_from_input(self) -> list[list[nn.Parameter]]:
        """As NVIDIA counts. Attention and a codebook go with the last layer of their block."""
        layers: list[list[nn.Parameter]] = []
        for block in self._blocks:
            for child in block.children():
                if isinstance(child, Conv):
                    layers.append([])
                layers[-1] += child.parameters()
        return layers


class Block(nn.Module):
    """Halves the size. The first also takes in the image."""

    def __init__(
        self,
        image_channels: int,
        inputs: int,
        outputs: int,
        clamp: float | None,
        *,
        residual: bool,
        attends: bool,
        codebook_size: int,
    ) -> None:
        super().__init__()
        self.fromrgb = Conv(image_channels, inputs, 1) if image_channels else None
        self.conv0 = Conv(inputs, inputs, 3)
        self.conv1 = Conv(inputs, outputs, 3)
        self.skip = Conv(inputs, outputs, 1, bias=False) if residual else None
        self.attention = equalised_attention(outputs) if attends else None
        self.quantiser = Quantizer(outputs, codebook_size) if codebook_size else None
        self.clamp = clamp

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        """The smaller map, and its quantiser's loss."""
        if self.fromrgb:
            x = channels_last(activate(self.fromrgb(x, gain=ACTIVATION_GAIN), self.clamp))
        share = math.sqrt(0.5) if self.skip else 1  # Two paths together keep the variance of one.
        main = activate(self.conv0(x, padding=1, gain=ACTIVATION_GAIN), self.clamp)
        main = resample.correlate(main, resample.SMOOTH, (2, 2))
        main = self.conv1(main, stride=2, gain=ACTIVATION_GAIN * share)
        main = activate(main, self.clamp and self.clamp * share)
        if self.skip:
            downsampled = resample.correlate(x, resample.SMOOTH, (1, 1), (2, 2))
            main = self.skip(downsampled, gain=share) + main
        if self.attention:
            main = self.attention(main)
        return self.quantiser(main) if self.quantiser else (main, 0.0)


class Epilogue(nn.Module):
    def __init__(
        self, width: int, flat_dim: int, outputs: int, deviation_group: int, clamp: float | None
    ) -> None:
        super().__init__()
        self.conv = Conv(width + 1, width, 3)
        self.fc = Linear(flat_dim, width)
        self.out = Linear(width, outputs)
        self.deviation_group, self.clamp = deviation_group, clamp

    def forward(self, x: Tensor, parts: int) -> Tensor:
        with full_precision(x.device):
            x = with_minibatch_deviation(x.float(), self.deviation_group, parts)
            x = activate(self.conv(x, padding=1, gain=ACTIVATION_GAIN), self.clamp)
            return self.out(activate(self.fc(x.flatten(1), gain=ACTIVATION_GAIN)))


def with_minibatch_deviation(x: Tensor, preferred_group: int, parts: int = 1) -> Tensor:
    """Append a channel with the standard deviation within a group of images, to expose collapse.

    The batch is `parts` batches in a row, and no group spans two of them.
    """
    count = len(x) // parts
    # A group of one has no deviation, so a count such as 5 or 7 forms one larger group.
    sizes = (size for size in range(preferred_group, 1, -1) if count % size == 0)
    group = next(sizes, count)
    grouped = x.unflatten(0, (parts, group, -1))  # [parts, group, groups, C, H, W]
    variance = (grouped - grouped.mean(1, keepdim=True)).square().mean(1, keepdim=True)
    deviation = (variance + 1e-8).sqrt().mean((3, 4, 5))
    channel = deviation.expand(-1, group, -1).reshape(-1, 1, 1, 1).expand(-1, 1, *x.shape[2:])
    return torch.cat([x, channel], 1)
