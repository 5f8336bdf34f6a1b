"""The frozen network that the utility test classifies in."""

import itertools
from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gantrain.errors import UsageError, command, renaming, setting
from gantrain.evaluation.picture_sets import to_rgb
from gantrain.networks.backbone.pretrained import load_pretrained
from gantrain.runtime.downloads import Unreachable
from gantrain.runtime.seeding import seeded

_DEFAULTS = ("efficientnet_b0.ra_in1k", "resnet18.a1_in1k")
_BATCH_SIZE = 16


class Judge:
    """A timm model that has had no say in the samples: it neither trained nor filtered them."""

    def __init__(
        self, choice: str | None, involved: Iterable[str], longest_side: int, device: torch.device
    ) -> None:
        import timm

        families = {_family(name) for name in involved}
        choice = choice or next(name for name in _DEFAULTS if _family(name) not in families)
        try:
            with renaming(backbone="judge"):
                self.name, weights = load_pretrained(choice)
        except Unreachable as error:
            fetch = command("fetch", backbone=choice, out="FILE")
            reason = error.message.partition("\n")[0].replace("the backbone", "the judge")
            raise Unreachable(
                f"{reason}\nConnect; or run `{fetch}` on another machine, copy FILE here, and "
                f"pass {setting('judge', 'FILE')}."
            ) from None
        if "+" in self.name:
            raise UsageError(f"{setting('judge')} must be one network, not {self.name}.")
        if _family(self.name) in families:
            raise UsageError(
                f"{self.name} has trained or filtered these samples, so it would overrate them. "
                f"Choose another {setting('judge')}."
            )
        with seeded("unused initial weights"):
            network = timm.create_model(self.name)
        network.load_state_dict(weights, strict=False)  # Some files lack batch norms' counters.
        network.reset_classifier(0)  # type: ignore[operator]
        self._network = network.requires_grad_(False).eval().to(device)
        config = timm.data.resolve_model_data_config(network)
        is_flexible = not getattr(network, "pretrained_cfg", {}).get("fixed_input_size")
        self._side = 128 if is_flexible and longest_side <= 128 else config["input_size"][-1]
        self._mean, self._std = torch.tensor([config["mean"], config["std"]], device=device)

    def features(self, pictures: Iterable[np.ndarray]) -> Tensor:
        """uint8 [H, W, C] to [N, dim] on the CPU."""
        size = (self._side, self._side)
        inputs = (to_rgb(picture).resize(size, Image.Resampling.BICUBIC) for picture in pictures)
        batches = []
        while batch := list(itertools.islice(inputs, _BATCH_SIZE)):
            pixels = torch.from_numpy(np.array(batch)).to(self._mean.device) / 255
            pixels = ((pixels - self._mean) / self._std).permute(0, 3, 1, 2)
            batches.append(self._network(pixels).cpu())
        return torch.cat(batches) if batches else torch.empty(0)


def _family(name: str) -> str:
    """A model's architecture, whichever weights it has."""
    return "dinov2" if "dinov2" in name.lower() else name.lower().partition(".")[0]
