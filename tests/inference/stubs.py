"""Models for the tests of inference: from a checkpoint, or of any shape with no training."""

from pathlib import Path

import torch

from gantrain.importers.model import initial_checkpoint
from gantrain.inference.model import Model
from gantrain.networks.base import Generator
from gantrain.recipes.registry import generator_factory
from gantrain.runs.checkpoints import LoadedCheckpoint
from tests.support import checkpoints_of

PALETTE = torch.tensor([[200, 30, 70], [10, 90, 250], [11, 90, 250], [240, 230, 5]])


class LinearGenerator(Generator):
    def __init__(self, width, height, *, channels=3, gain=1.0, pixel_art=False, tileable=False):
        super().__init__(latent_dim=8, image_size=width, channels=channels, num_ws=1)
        self.width, self.height, self.gain = width, height, gain
        self.pixel_art, self.tileable = pixel_art, tileable
        self.layer = torch.nn.Linear(8, channels * height * width)

    def styles(self, z, labels=None, truncation=1.0):
        return truncation * z[:, None]

    def synthesize(self, styles, guides=None):
        images = self.gain * self.layer(styles[:, 0]).unflatten(1, (-1, self.height, self.width))
        if not self.pixel_art:
            return images / 2
        colours = PALETTE[(100 * images[:, 0]).long() % len(PALETTE)].permute(0, 3, 1, 2)
        return torch.cat([colours / 127.5 - 1, images[:, 3:].sign()], 1)

    def calibrate(self, batches):
        pass


def stub_model(width=21, height=17, change=lambda generator: None, **options):
    torch.manual_seed(0)
    generator = LinearGenerator(width, height, **options).requires_grad_(False)
    change(generator)
    arrays = {f"generator_ema.{name}": x.numpy() for name, x in generator.state_dict().items()}
    saved = initial_checkpoint({"recipe": "stub"}, {"generator": {}}, [], arrays)
    return Model(LoadedCheckpoint(saved, None, Path("stub")), lambda header: generator)


def model_of(path):
    return Model(checkpoints_of().load(str(path)), generator_factory())
