"""What the user asks a model to draw: seeds and latent files, in a class, on guide maps."""

import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from gantrain.errors import UsageError
from gantrain.inference.latent_file import read_latent
from gantrain.inference.model import Model
from gantrain.inference.outputs import Notes, as_note
from gantrain.inference.reading import Picture, guide_maps, output_names
from gantrain.inference.sampler import Latent, from_bytes
from gantrain.runs import checkpoint

USUAL_TRUNCATION = 0.75


class LatentFile(NamedTuple):
    name: str
    latent: Latent
    digest: str


class Subject(NamedTuple):
    """One picture."""

    origin: int | LatentFile  # a seed, or a file
    map: Picture | None = None


class Origins:
    """Latent files and then seeds, as one list that is never spelled out."""

    def __init__(self, seeds: Sequence[range], files: Sequence[LatentFile] = ()) -> None:
        self._parts: list[Sequence[int | LatentFile]] = [files, *seeds]
        self.notes = {
            "latents": ",".join(file.digest for file in files),
            "seeds": ",".join(f"{part[0]}-{part[-1]}" for part in seeds),
        }
        self.notes = {key: value for key, value in self.notes.items() if value}

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __iter__(self) -> Iterator[int | LatentFile]:
        return (origin for part in self._parts for origin in part)

    def __getitem__(self, index: int) -> int | LatentFile:
        for part in self._parts:
            if index < len(part):
                return part[index]
            index -= len(part)
        raise IndexError(index)


class Subjects:
    def __init__(
        self,
        model: Model,
        *,
        seeds: Sequence[range],
        latents: Sequence[str],
        class_name: str | None,
        maps: str | None,
        truncation: float | None,
    ) -> None:
        self.model, self._truncation = model, truncation
        self._class_index = model.class_index(class_name)
        names = output_names([Path(path).name for path in latents])
        self.origins = Origins(seeds, list(map(self._latent_file, names, latents)))
        self.maps = maps_for(model, maps)
        self._guide = lru_cache(1)(self._read_guide)  # Many seeds in a row share a map.

    def _latent_file(self, name: str, path: str) -> LatentFile:
        latent = read_latent(Path(path), self.model)
        parts = {
            key: part.cpu().numpy() for key, part in latent._asdict().items() if part is not None
        }
        return LatentFile(name, latent, checkpoint.digest(parts)[:16])

    def __len__(self) -> int:
        return max(1, len(self.maps)) * max(1, len(self.origins))

    def __iter__(self) -> Iterator[Subject]:
        """Every seed and file on every map. With none, a map's name decides its seed."""
        if not self.maps:
            yield from map(Subject, self.origins)
        for guide_map in self.maps:
            for origin in self.origins or [zlib.crc32(as_note(guide_map.name).encode())]:
                yield Subject(origin, guide_map)

    def latent(self, subject: Subject) -> Latent:
        origin, truncation = subject.origin, self._truncation_of(subject)
        if isinstance(origin, int):
            latent = self.model.latent(origin, self._class_index, truncation)
        else:
            styles, guide = origin.latent
            latent = Latent(self.model.centre_near(styles).lerp(styles, truncation), guide)
        return latent._replace(guide=self._guide(subject.map)) if subject.map else latent

    def _truncation_of(self, subject: Subject) -> float:
        # Unless asked, a file draws the very picture that was found for it.
        usual = USUAL_TRUNCATION if isinstance(subject.origin, int) else 1.0
        return usual if self._truncation is None else self._truncation

    def _read_guide(self, guide_map: Picture) -> Tensor:
        return from_bytes(guide_map.pixels(), self.model.sampler.device)

    def name_of(self, subject: Subject) -> str:
        origin = subject.origin
        name = f"seed_{origin}" if isinstance(origin, int) else origin.name
        if not subject.map:
            return name
        return f"{subject.map.name}_{name}" if len(self.origins) > 1 else subject.map.name

    def notes_of(self, subject: Subject) -> Notes:
        origin, classes = subject.origin, self.model.classes
        notes = {**self.model.notes, "trunc_psi": str(self._truncation_of(subject))}
        notes |= {"seed": str(origin)} if isinstance(origin, int) else {"latent": origin.digest}
        if classes and isinstance(origin, int):
            index = origin % len(classes) if self._class_index is None else self._class_index
            notes["class"] = as_note(classes[index])
        return notes | ({"map": subject.map.digest} if subject.map else {})

    def notes_of_all(self, origins: Origins) -> Notes:
        """For a file that holds many pictures."""
        first = Subject(origins[0] if origins else 0)
        notes = {**self.model.notes, **origins.notes, "trunc_psi": str(self._truncation_of(first))}
        if self._class_index is not None:
            notes["class"] = as_note(self.model.classes[self._class_index])
        if self.maps:
            listed = {guide_map.name: guide_map.digest for guide_map in self.maps}
            notes["maps"] = checkpoint.digest({}, listed)[:16]
        return notes


def maps_for(model: Model, location: str | None) -> list[Picture]:
    if location is None:
        return []
    if model.generator.example_guides is None:
        raise UsageError(
            "This model was trained without guide maps. Drop --attn-data, or train a run with it."
        )
    return guide_maps(location, model.preprocessing)
