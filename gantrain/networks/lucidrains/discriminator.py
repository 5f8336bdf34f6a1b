"""The discriminator of stylegan2_pytorch (Phil Wang, "lucidrains"), for the models it trained."""

import math

from torch import Tensor, nn

from gantrain.networks.base import Discriminator, Features, Logits
from gantrain.networks.lucidrains.generator import blurred
from gantrain.networks.ops.attention import MAX_HEADS, Attention
from gantrain.networks.ops.layers import activate, channels_last, subsample
from gantrain.networks.ops.quantizer import Quantizer


class LucidrainsDiscriminator(Discriminator):
    def __init__(
        self,
        *,
        widths: list[int],  # each block's channels, from the first. The last block keeps 2x2.
        channels: int,
        attention_layers: list[int],  # blocks, counted from the first
        quantized_layers: list[int],
        codebook_size: int,
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            Block(
                inputs,
                outputs,
                halves=number < len(widths),
                attends=number in attention_layers,
                codebook_size=codebook_size if number in quantized_layers else 0,
            )
            for number, (inputs, outputs) in enumerate(
                zip([channels, *widths], widths, strict=False), 1
            )
        )
        self.last_conv = nn.Conv2d(widths[-1], widths[-1], 3, padding=1)
        self.embedding_dim = 4 * widths[-1]
        self.out = nn.Linear(self.embedding_dim, 1)

    def forward(self, features: Features, labels: Tensor | None = None) -> Logits:
        return self.logits_and_loss(features, labels)[0]

    def logits_and_loss(
        self, features: Features, labels: Tensor | None
    ) -> tuple[Logits, Tensor | float]:
        summary, auxiliary_loss = self._run_blocks(features[0])
        return [-self.out(summary).float()], auxiliary_loss  # Its logits are low for reals.

    def embed(self, images: Tensor) -> Tensor:
        return self._run_blocks(images)[0]

    def _run_blocks(self, images: Tensor) -> tuple[Tensor, Tensor | float]:
        x, auxiliary_loss = channels_last((images + 1) / 2), 0.0  # Its pixels lie in [0, 1].
        for block in self.blocks:
            x, loss = block(x)
            auxiliary_loss = auxiliary_loss + loss
        return self.last_conv(x).flatten(1), auxiliary_loss

    def layers_from_input(self) -> list[list[nn.Parameter]]:
        """Three for each block, as in StyleGAN2's: its two convolutions, and then all the rest."""
        layers: list[list[nn.Parameter]] = []
        for block in self.blocks:
            first, second, *rest = (list(child.parameters()) for child in block.children())
            layers += [first, second, [parameter for child in rest for parameter in child]]
        return layers


class Block(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, *, halves: bool, attends: bool, codebook_size: int
    ) -> None:
        super().__init__()
        self.conv0 = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.conv1 = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.halve = nn.Conv2d(outputs, outputs, 3, stride=2, padding=1) if halves else None
        self.skip = nn.Conv2d(inputs, outputs, 1)
        self.attention = Attention(outputs, heads=MAX_HEADS, equalised=False) if attends else None
        self.quantiser = Quantizer(outputs, codebook_size) if codebook_size else None

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        main = activate(self.conv1(activate(self.conv0(x))))
        if self.halve:
            main, x = self.halve(blurred(main)), subsample(x)
        x = (main + self.skip(x)) * math.sqrt(0.5)
        if self.attention:
            x = self.attention(x)
        return self.quantiser(x) if self.quantiser else (x, 0.0)
