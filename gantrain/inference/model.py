"""A checkpoint, ready to draw."""

import difflib
import unicodedata
from functools import cached_property

import torch
from torch import Tensor

from gantrain.data.preprocess import Preprocessing
from gantrain.errors import UsageError
from gantrain.inference.outputs import Notes, as_note
from gantrain.inference.sampler import GeneratorFactory, Latent, Sampler
from gantrain.runs import checkpoint
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runtime.devices import usable_devices

_MOST_LISTED_CLASSES = 100


class Model:
    def __init__(
        self,
        found: LoadedCheckpoint,
        build: GeneratorFactory,
        device: str = "cpu",
        *,
        raw: bool = False,
    ) -> None:
        self.found, self.header = found, found.checkpoint.header
        self._part = "generator" if raw else "generator_ema"
        if raw and not self.has_raw:
            raise UsageError(
                f"{found.path} holds only the averaged generator. "
                "Drop --raw, or load one of the run's checkpoints."
            )
        self.sampler = Sampler.of(found.checkpoint, build, usable_devices(device)[0], self._part)
        self.generator = self.sampler.generator
        self.classes = list(self.header.classes) if self.generator.classes else []

    @property
    def has_raw(self) -> bool:
        return bool(self.found.checkpoint.part("generator"))

    @cached_property
    def notes(self) -> Notes:
        """What names this model in the files that it makes."""
        return {
            "checkpoint": as_note(self.found.path.name),
            "step": str(self.header.step),
            "weights": checkpoint.digest(self.found.checkpoint.part(self._part))[:16],
        }

    @property
    def preprocessing(self) -> Preprocessing:
        """How training made its pictures square."""
        channels, fit = self.generator.channels, self.header.settings.get("fit", "crop")
        return Preprocessing(self.generator.image_size, fit, channels < 3, channels in (2, 4))

    def class_index(self, name: str | None) -> int | None:
        return None if name is None else class_index(name, self.classes)

    def latent(self, seed: int, class_index: int | None, truncation: float) -> Latent:
        z, labels, guides = self.sampler.inputs([seed], class_index)
        styles = self.generator.styles(z, labels, truncation)
        return Latent(styles[0], None if guides is None else guides[0])

    def centre_near(self, styles: Tensor) -> Tensor:
        """Where truncation would take `styles`. Each class may have a centre of its own."""
        return self._centres[(self._centres - styles).square().sum((1, 2)).argmin()]

    @cached_property
    def _centres(self) -> Tensor:
        count = self.generator.classes or 1
        z = torch.ones(count, self.generator.latent_dim, device=self.sampler.device)
        return self.generator.styles(z, self.sampler.labels(range(count)), 0.0)


def class_index(name: str, classes: list[str]) -> int:
    if not classes:
        raise UsageError(
            f"This model has no classes, so it cannot draw {name!r}. "
            "Drop the class, or train a run with --conditional."
        )
    if name in classes:
        return classes.index(name)
    # A folder's name may come from macOS with its accents apart, and be typed with them joined.
    alike = [index for index, other in enumerate(classes) if _plain(other) == _plain(name)]
    if len(alike) == 1:
        return alike[0]
    close = difflib.get_close_matches(name, classes, n=1)
    unlisted = len(classes) - _MOST_LISTED_CLASSES
    raise UsageError(
        f"There is no class {name!r}.{f' Did you mean {close[0]}?' if close else ''}\n"
        f"The classes are: {', '.join(classes[:_MOST_LISTED_CLASSES])}"
        f"{f', and {unlisted:,} more' if unlisted > 0 else ''}."
    )


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
