"""Models for the tests of inference: from a checkpoint, or of any shape with no training."""

from pathlib import Path

import torch

from gantrain.importers.model import initial_checkpoint
from gantrain.inference.model import Model
from gantrain.inference.request import PictureRequest
from gantrain.inference.selection import Selection
from gantrain.networks.base import Generator
from gantrain.recipes.base import Recipe
from gantrain.runs.checkpoints import LoadedCheckpoint
from tests.support import checkpoints_of

PALETTE = [[200, 30, 70], [10, 90, 250], [11, 90, 250], [240, 230, 5]]


class LinearGenerator(Generator):
    def __init__(
        self, size="21x17", *, latent_dim=8, channels=3, gain=1.0, pixel_art=False, tileable=False
    ):
        colours = PALETTE if channels == 3 else [[0] * 4, *([*rgb, 255] for rgb in PALETTE)]
        spec = {
            "channels": channels,
            "tileable": tileable,
            "palette": colours if pixel_art else None,
        }
        super().__init__(latent_dim=latent_dim, image_size=size, **spec)
        self.layer, self.gain = (
            torch.nn.Linear(latent_dim, channels * self.height * self.width),
            gain,
        )

    def render(self, ws, guides):
        return self.gain / 2 * self.layer(ws[:, 0]).unflatten(1, (-1, self.height, self.width))


def model_around(generator, **settings):
    recipe = type("Stub", (Recipe,), {"generator": lambda self: generator})
    arrays = {f"generator_ema.{name}": x.numpy() for name, x in generator.state_dict().items()}
    saved = initial_checkpoint({"recipe": recipe.name, **settings}, {"generator": {}}, [], arrays)
    return Model(LoadedCheckpoint(saved, None, Path("stub")), recipe=recipe)


def stub_model(size="21x17", **options):
    torch.manual_seed(0)
    return model_around(LinearGenerator(size, **options))


def model_of(path):
    return Model(checkpoints_of().load(str(path)))


def select(model, seeds, **request):
    return Selection(model, PictureRequest.parse(seeds=seeds, **request))


def latent_of(model, seed, **request):
    return model.latent(select(model, seed, **request)[0])
