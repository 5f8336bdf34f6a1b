"""A checkpoint's generator, ready to turn picture specs into pictures."""

import difflib
import math
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from gantrain.data.preprocess import Preprocessing
from gantrain.errors import UsageError, short_list
from gantrain.inference.outputs import Metadata, as_text
from gantrain.inference.pictures import enlarge
from gantrain.inference.reading import GuideMap, guide_maps
from gantrain.inference.sampler import GeneratorFactory, Latent, Sampler, from_uint8
from gantrain.inference.spec import Edits, PictureSpec, format_edits
from gantrain.inference.style_space import find_directions, sample_styles
from gantrain.runs import checkpoint
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runtime.devices import usable_devices

_MAX_PIXELS = 8192**2  # of a picture, a grid or a frame
_MAX_LISTED_CLASSES = 20


class Model:
    def __init__(
        self,
        loaded: LoadedCheckpoint,
        build: GeneratorFactory,
        device: str = "cpu",
        *,
        raw: bool = False,
    ) -> None:
        """`raw` takes the generator as it was trained, in place of its EMA."""
        self.path, self.number, self.header = loaded.path, loaded.number, loaded.checkpoint.header
        self.build, part = build, "generator" if raw else "generator_ema"
        self.weights = loaded.checkpoint.part(part)
        if raw and not self.weights:
            raise UsageError(
                f"{self.path} holds only the EMA generator. "
                "Drop --raw, or load one of the run's checkpoints."
            )
        self.sampler = Sampler.of(loaded.checkpoint, build, usable_devices(device)[0], part)
        self.generator = self.sampler.generator
        self.classes = list(self.header.classes) if self.generator.classes else []
        self.guided = self.generator.example_guides is not None

    def pictures(self, specs: Iterable[PictureSpec], scale: int = 1) -> Iterator[np.ndarray]:
        return self.synthesize(map(self.latent, specs), scale)

    def synthesize(self, latents: Iterable[Latent], scale: int = 1) -> Iterator[np.ndarray]:
        self.check_size(1, scale)
        pixel_art, tileable = self.generator.pixel_art, self.generator.tileable
        return (
            enlarge(picture, scale, pixel_art=pixel_art, tileable=tileable)
            for picture in self.sampler.synthesize(latents)
        )

    def check_size(self, count: int, scale: int, cure: str = "") -> None:
        """Refuse an image of `count` pictures that would not fit in memory."""
        if not isinstance(scale, int) or scale < 1:
            raise UsageError(f"--scale must be a whole number of 1 or more, not {scale!r}.")
        area = self.generator.width * self.generator.height
        if count * area > _MAX_PIXELS:
            raise UsageError(f"{count:,} pictures are too many for a grid. {cure}")
        if scale > (limit := math.isqrt(_MAX_PIXELS // max(1, count * area))):
            raise UsageError(f"The image would be too large. Lower --scale to {limit} or less.")

    def latent(self, spec: PictureSpec) -> Latent:
        if isinstance(spec.source, int):
            styles = self._styles(spec.source, self._class_of(spec), spec.psi)
            guides = self.sampler.guides([spec.source])
            guide = None if guides is None else guides[0]
        else:
            styles, guide = spec.source.latent
            styles = self._truncate(styles.to(self.sampler.device), spec.psi)
        if spec.variation is not None:
            styles = self._vary(styles, spec, spec.variation)
        if spec.mix_seed is not None:
            fine = self.latent(PictureSpec(spec.mix_seed, spec.class_name, spec.truncation)).styles
            start = self.first_fine_style(spec.mix_from)
            styles = torch.cat([styles[:start], fine[start:]])
        if spec.edits:
            styles = styles + self._edit_offset(spec.edits).to(styles.device)
        guide = guide if spec.guide is None else self.guide_tensor(spec.guide)
        return Latent(styles, None if guide is None else guide.to(styles.device))

    def _styles(self, seed: int | tuple[int, int], class_index: int, psi: float) -> Tensor:
        z, labels = self.sampler.latents([seed]), self.sampler.labels([class_index])
        return self.generator.styles(z, labels, psi)[0]

    def _truncate(self, styles: Tensor, psi: float) -> Tensor:
        return self.truncation_centre(styles).lerp(styles, psi)

    def _vary(self, styles: Tensor, spec: PictureSpec, variation: int) -> Tensor:
        """Rotate towards random styles of the same class. A blend would fade towards the mean."""
        if not 0 <= spec.spread <= 1:
            raise UsageError(f"--spread must be a number from 0 to 1, not {spec.spread!r}.")
        index = self._class_of(spec)
        mean = self._class_means[index].to(styles.device).expand_as(styles)
        mean = self._truncate(mean, spec.psi)
        # Its own random stream, or variation 5 of seed 5 would only exaggerate that seed.
        other = self._styles((variation, 1), index, spec.psi)
        return mean + math.sqrt(1 - spec.spread**2) * (styles - mean) + spec.spread * (other - mean)

    def first_fine_style(self, mix_from: int | None) -> int:
        num_ws = self.generator.num_ws
        if num_ws == 1:
            raise UsageError(
                "This model has one style for the whole picture, so there are none to mix. "
                "Drop --mix-seeds, or train a run with --recipe stylegan2."
            )
        if mix_from is not None and not 0 < mix_from < num_ws:
            raise UsageError(
                f"--mix-from must be from 1 to {num_ws - 1} for this model, not {mix_from}."
            )
        return mix_from or num_ws // 2

    @cached_property
    def directions(self) -> Tensor:
        """[count, style_dim] on the CPU: the strongest first, each one standard deviation long."""
        return find_directions(self.sampler)

    def _edit_offset(self, edits: Edits) -> Tensor:
        if not all(isinstance(n, Integral) and math.isfinite(amount) for n, amount in edits):
            raise UsageError("--edit must map the numbers of directions to finite amounts.")
        count = len(self.directions)
        for index, _ in edits:
            if not 0 <= index < count:
                raise UsageError(
                    f"--edit: this model has directions 0 to {count - 1}, not {index}."
                )
        return torch.stack([amount * self.directions[index] for index, amount in edits]).sum(0)

    def truncation_centre(self, styles: Tensor) -> Tensor:
        """Where truncation takes `styles`. Each class may have its own centre."""
        centres = self._centres.to(styles.device)
        return centres[_nearest(centres, styles)]

    @cached_property
    def _centres(self) -> Tensor:
        count = self.generator.classes or 1
        z = torch.ones(count, self.generator.latent_dim, device=self.sampler.device)
        return self.generator.styles(z, self.sampler.labels(range(count)), 0.0)

    @cached_property
    def _class_means(self) -> Tensor:
        return sample_styles(self.sampler).mean(0).cpu()

    def _class_of(self, spec: PictureSpec) -> int:
        if not isinstance(spec.source, int):
            return _nearest(self._class_means, spec.source.latent.styles.cpu())
        index = self.class_index(spec.class_name)
        return spec.source % (len(self.classes) or 1) if index is None else index

    def class_index(self, name: str | None) -> int | None:
        if name is None:
            return None
        classes = self.classes
        if not classes:
            raise UsageError(
                f"This model has no classes, so it cannot generate {name!r}. "
                "Drop the class, or train a run with --conditional."
            )
        if name in classes:
            return classes.index(name)
        # macOS stores the accents in a folder's name decomposed, and people type them composed.
        alike = [index for index, other in enumerate(classes) if _fold(other) == _fold(name)]
        if len(alike) == 1:
            return alike[0]
        close = difflib.get_close_matches(name, classes, n=1)
        raise UsageError(
            f"There is no class {name!r}.{f' Did you mean {close[0]}?' if close else ''}\n"
            f"The classes are: {short_list(classes, _MAX_LISTED_CLASSES)}."
        )

    @property
    def preprocessing(self) -> Preprocessing:
        """How training fitted its pictures to the generator's size."""
        size = self.generator.width, self.generator.height
        return Preprocessing.of_checkpoint(self.header.settings, size, self.generator.channels)

    def guide_maps(self, location: str | None) -> list[GuideMap]:
        if location is None:
            return []
        self.require_guided()
        return guide_maps(location, self.preprocessing)

    def guide_tensor(self, guide: GuideMap | Tensor) -> Tensor:
        self.require_guided()
        device = self.sampler.device
        return guide.to(device) if isinstance(guide, Tensor) else from_uint8(guide.pixels(), device)

    def require_guided(self) -> None:
        if not self.guided:
            raise UsageError("This model was trained without guide maps. Drop --attn-data.")

    @cached_property
    def metadata(self) -> Metadata:
        """What identifies this model in the files that it makes."""
        return {
            "checkpoint": as_text(self.path.name),
            "step": str(self.header.step),
            "weights": checkpoint.digest(self.weights)[:16],
        }

    def picture_metadata(self, spec: PictureSpec) -> Metadata:
        if isinstance(spec.source, int):
            class_name = self.classes[self._class_of(spec)] if self.classes else None
            source = {"seed": str(spec.source)}
        else:
            class_name, source = None, {"latent": spec.source.digest}
        if isinstance(spec.guide, GuideMap):
            source["map"] = spec.guide.digest
        if spec.variation is not None:
            source |= {"variation": str(spec.variation), "spread": str(spec.spread)}
        if spec.mix_seed is not None:
            start = self.first_fine_style(spec.mix_from)
            source |= {"mix_seed": str(spec.mix_seed), "mix_from": str(start)}
        return {**self.shared_metadata(replace(spec, class_name=class_name)), **source}

    def shared_metadata(self, spec: PictureSpec) -> Metadata:
        """The part of a picture's metadata that all the pictures of a grid or a video share."""
        metadata = {**self.metadata, "trunc_psi": str(spec.psi)}
        if (index := self.class_index(spec.class_name)) is not None:
            metadata["class"] = as_text(self.classes[index])
        return metadata | ({"edit": format_edits(spec.edits)} if spec.edits else {})


def _nearest(candidates: Tensor, styles: Tensor) -> int:
    return int((candidates - styles).square().sum((1, 2)).argmin())


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
