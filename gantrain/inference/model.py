"""A checkpoint's generator, ready to make pictures."""

import difflib
import math
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gantrain.data.preprocess import Preprocessing
from gantrain.errors import UsageError, setting, short_list
from gantrain.inference.outputs import Metadata, as_text
from gantrain.inference.pictures import enlarge
from gantrain.inference.reading import GuideMap, guide_maps
from gantrain.inference.request import Edits, PictureRequest, format_edits
from gantrain.inference.sampler import FROM_MAPS, Latent, Sampler
from gantrain.inference.style_space import find_directions, sample_styles
from gantrain.recipes.registry import RecipeChoice
from gantrain.runs import checkpoint
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runtime import console
from gantrain.runtime.devices import usable_devices

MAX_PIXELS = 8192**2  # of a picture, a grid or a frame
_MAX_LISTED_CLASSES = 20


@dataclass(frozen=True, eq=False)
class NamedLatent:
    """A latent from a projection or a file. Its pictures are written under its name."""

    name: str
    latent: Latent
    class_index: int | None = None  # where it is known: that of a z

    @property
    def digest(self) -> str:
        parts = self.latent._asdict().items()
        return checkpoint.digest({k: x.cpu().numpy() for k, x in parts if x is not None})[:16]


Source = int | NamedLatent


class Picture(NamedTuple):
    """One of a request's pictures: what sets it apart from the others."""

    request: PictureRequest
    source: Source
    variation: int | None = None  # the seed of a variation of the source
    mix_seed: int | None = None
    guide: GuideMap | None = None

    @property
    def name(self) -> str:
        name = f"seed_{self.source}" if isinstance(self.source, int) else self.source.name
        name += "" if self.variation is None else f"_variation_{self.variation}"
        return name + ("" if self.mix_seed is None else f"_mix_{self.mix_seed}")

    @property
    def caption(self) -> str:
        source = self.source if self.variation is None else self.variation
        caption = str(source) if isinstance(source, int) else source.name
        return caption + ("" if self.mix_seed is None else f" x {self.mix_seed}")


class Model:
    def __init__(
        self,
        loaded: LoadedCheckpoint,
        device: str = "cpu",
        *,
        recipe: RecipeChoice | None = None,
        raw: bool = False,
    ) -> None:
        """`raw` takes the generator as it was trained, in place of its EMA."""
        self.path, self.number, self.header = loaded.path, loaded.number, loaded.checkpoint.header
        self.recipe, part = recipe, "generator" if raw else "generator_ema"
        self.weights = loaded.checkpoint.part(part)
        if raw and not self.weights:
            raise UsageError(
                f"{self.path} holds only the EMA generator. "
                f"Drop {setting('raw')}, or load one of the run's checkpoints."
            )
        self.sampler = Sampler.load(loaded.checkpoint, usable_devices(device)[0], recipe, part)
        self.generator, self._from_maps = self.sampler.generator, loaded.checkpoint.part(FROM_MAPS)
        self.classes = list(self.header.classes) if self.generator.classes else []
        self.guided = self.generator.example_guides is not None
        self._has_warned = False

    def pictures(self, pictures: Iterable[Picture], scale: int = 1) -> Iterator[np.ndarray]:
        return self.synthesize(map(self.latent, pictures), scale)

    def synthesize(self, latents: Iterable[Latent], scale: int = 1) -> Iterator[np.ndarray]:
        self.check_size(1, scale)
        pixel_art, tileable = self.generator.pixel_art, self.generator.tileable
        return (
            enlarge(picture, scale, pixel_art=pixel_art, tileable=tileable)
            for picture in self.sampler.synthesize(latents)
        )

    def check_size(self, count: int, scale: int, cure: str = "") -> None:
        """Refuse an image of `count` pictures that would not fit in memory."""
        area = self.generator.width * self.generator.height
        if count * area > MAX_PIXELS:
            raise UsageError(f"{count:,} pictures are too many for a grid. {cure}")
        if scale > (limit := math.isqrt(MAX_PIXELS // max(1, count * area))):
            raise UsageError(
                f"The image would be too large. Lower {setting('scale')} to {limit} or less."
            )

    def latent(self, picture: Picture) -> Latent:
        request, source, device = picture.request, picture.source, self.sampler.device
        psi, guide = request.trunc_psi, picture.guide.tensor() if picture.guide else None
        if isinstance(source, int):
            styles = self._styles(source, self._class_index_of(picture), psi)
            if self.guided and guide is None:
                guide = self.sampler.guides([source])[0]  # type: ignore[index]
        else:
            styles = self._truncate(source.latent.styles.to(device), psi)
            guide = source.latent.guide if guide is None else guide
        if picture.variation is not None:
            styles = self._vary(styles, picture, picture.variation)
        if picture.mix_seed is not None:
            index = self._class_index_of(Picture(request, picture.mix_seed))
            start = self.first_fine_style(request.mix_from)
            styles = torch.cat([styles[:start], self._styles(picture.mix_seed, index, psi)[start:]])
        if request.edit:
            styles = styles + self._edit_offset(request.edit).to(device)
        return Latent(styles, None if guide is None else guide.to(device))

    def _styles(self, seed: int | tuple[int, int], class_index: int, psi: float) -> Tensor:
        z, labels = self.sampler.latents([seed]), self.sampler.labels([class_index])
        return self.generator.styles(z, labels, psi)[0]

    def _truncate(self, styles: Tensor, psi: float) -> Tensor:
        return self.truncation_centre(styles).lerp(styles, psi)

    def _vary(self, styles: Tensor, picture: Picture, variation: int) -> Tensor:
        """Rotate towards random styles of the same class. A blend would fade towards the mean."""
        index, spread = self._class_index_of(picture), picture.request.spread
        mean = self._class_means[index].to(styles.device).expand_as(styles)
        mean = self._truncate(mean, picture.request.trunc_psi)
        # Its own random stream, or variation 5 of seed 5 would only exaggerate that seed.
        other = self._styles((variation, 1), index, picture.request.trunc_psi)
        return mean + math.sqrt(1 - spread**2) * (styles - mean) + spread * (other - mean)

    def first_fine_style(self, mix_from: int | None) -> int:
        num_ws = self.generator.num_ws
        if num_ws == 1:
            raise UsageError(
                "This model has one style for the whole picture, so there are none to mix. "
                f"Drop {setting('mix_seeds')}, or train with {setting('recipe', 'stylegan2')}."
            )
        if mix_from is not None and mix_from >= num_ws:
            raise UsageError(
                f"{setting('mix_from')} must be from 1 to {num_ws - 1} for this model, "
                f"not {mix_from}."
            )
        return mix_from or num_ws // 2

    @cached_property
    def directions(self) -> Tensor:
        """[count, style_dim] on the CPU: the strongest first, each one standard deviation long."""
        stored = self._from_maps.get("directions")
        return find_directions(self.sampler) if stored is None else torch.tensor(stored)

    def _edit_offset(self, edits: Edits) -> Tensor:
        count, (last, _) = len(self.directions), max(edits)
        if last >= count:
            raise UsageError(
                f"{setting('edit')}: this model has directions 0 to {count - 1}, not {last}."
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

    def class_of(self, picture: Picture) -> str | None:
        """A latent that does not say its class has the one that it lies nearest to."""
        return self.classes[self._class_index_of(picture)] if self.classes else None

    def _class_index_of(self, picture: Picture) -> int:
        if isinstance(source := picture.source, int):
            index = self.class_index(picture.request.class_)
            return source % (len(self.classes) or 1) if index is None else index
        if source.class_index is not None:
            return source.class_index
        # The means are sampled, and their noise can outweigh what sets the classes apart.
        centres = self._centres.cpu()
        centres = self._class_means if torch.equal(centres[0], centres[-1]) else centres
        return _nearest(centres, source.latent.styles.cpu())

    def class_index(self, name: str | None) -> int | None:
        if name is None:
            return None
        classes = self.classes
        if not classes:
            raise UsageError(
                f"This model has no classes, so it cannot generate {name!r}. "
                f"Drop the class, or train a run with {setting('conditional', True)}."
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

    def guide_maps(self, given: str | Tensor | None) -> list[GuideMap]:
        if given is None:
            return []
        if not self.guided:
            raise UsageError(
                f"This model was trained without guide maps. Drop {setting('guides')}."
            )
        if isinstance(given, str):
            return guide_maps(given, self.preprocessing)
        check_shape(
            "guides",
            given[None],
            self.generator.guided,
            self.generator.height,
            self.generator.width,
        )
        return [GuideMap.of(given)]

    def warn_of_drawn_maps(self) -> None:
        """Once, if it is about to stand in for maps that it does not have."""
        if not (self.sampler.has_training_maps or self._has_warned):
            self._has_warned = True
            console.warn(
                "This export holds none of its guide maps, so it follows simple drawn shapes "
                "until it is given some."
            )

    @cached_property
    def metadata(self) -> Metadata:
        """What identifies this model in the files that it makes."""
        stored = self._from_maps.get("digest")
        digest = checkpoint.digest(self.weights)[:16] if stored is None else stored.tobytes().hex()
        return {
            "checkpoint": as_text(self.path.name),
            "step": str(self.header.step),
            "weights": digest,
        }

    def from_maps(self) -> dict[str, np.ndarray]:
        """What depends on the training maps, so that an export can do without them.

        With these, it edits as its checkpoint does, and takes the same latents.
        """
        digest = np.frombuffer(bytes.fromhex(self.metadata["weights"]), np.uint8)
        arrays = {"directions": self.directions.contiguous().numpy(), "digest": digest}
        return {f"{FROM_MAPS}.{name}": array for name, array in arrays.items()}

    def picture_metadata(self, picture: Picture) -> Metadata:
        source = picture.source
        own = {
            "seed": source if isinstance(source, int) else None,
            "latent": None if isinstance(source, int) else source.digest,
            "class": self.class_of(picture) if isinstance(source, int) else None,
            "variation": picture.variation,
            "mix_seed": picture.mix_seed,
            "map": picture.guide and picture.guide.digest,
        }
        metadata = {**self.request_metadata(picture.request), **own}
        return {key: as_text(str(value)) for key, value in metadata.items() if value is not None}

    def request_metadata(self, request: PictureRequest) -> Metadata:
        """What all the pictures of a request share."""
        metadata = {**self.metadata, "trunc_psi": str(request.trunc_psi)}
        if (index := self.class_index(request.class_)) is not None:
            metadata["class"] = as_text(self.classes[index])
        if request.guides is None and not self.sampler.has_training_maps:
            metadata["maps"] = "drawn"
        if request.around is not None:
            metadata["spread"] = str(request.spread)
        if request.mix_seeds:
            metadata["mix_from"] = str(self.first_fine_style(request.mix_from))
        if request.scale > 1:
            metadata["scale"] = str(request.scale)
        return metadata | ({"edit": format_edits(request.edit)} if request.edit else {})


def check_shape(name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape[1:] != shape:
        wanted = ", ".join(map(str, shape))
        raise UsageError(f"{name} must have the shape [N, {wanted}], not {list(tensor.shape)}.")


def _nearest(candidates: Tensor, styles: Tensor) -> int:
    return int((candidates - styles).square().sum((1, 2)).argmin())


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
