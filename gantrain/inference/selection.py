"""A request's pictures on one model, with its files read."""

import bisect
import copy
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gantrain.errors import UsageError, setting
from gantrain.inference.latent_file import read_latents
from gantrain.inference.model import Model, NamedLatent, Picture, Source
from gantrain.inference.outputs import Metadata, as_text
from gantrain.inference.request import PictureRequest, Seeds, format_seeds
from gantrain.runs import checkpoint


class _Chain(Sequence[Any]):
    """Sequences end to end. It is lazy, as a range may hold 2**32 seeds."""

    def __init__(self, parts: Iterable[Sequence[Any]]) -> None:
        self.parts = list(parts)
        self._starts = [0, *itertools.accumulate(map(len, self.parts))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: Any) -> Any:
        part = bisect.bisect(self._starts, index) - 1
        return self.parts[part][index - self._starts[part]]


class Selection(Sequence[Picture]):
    """On each guide map, the latents and then the seeds, each with every seed that it mixes."""

    def __init__(self, model: Model, request: PictureRequest) -> None:
        self.model, self.request = model, request
        self.maps = model.guide_maps(request.guides)
        self.maps_take_turns = False  # one map for each seed, in place of every map for every seed
        self.sources = _Chain(
            read_latents([*request.latents, *request.seeds], model, request.class_)
        )
        self.mix_seeds = _Chain(request.mix_seeds)
        self.around: Source | None = None
        if request.around is not None:
            (found,) = read_latents([request.around], model, request.class_)
            if len(found) > 1 or self.latents:
                raise UsageError(
                    f"{setting('around')} varies one picture. Give it one seed or latent, and "
                    f"number the variations with {setting('seeds')}."
                )
            self.around = found[0]
        self._refuse_another_class()
        if not (self.maps or self.latents):
            model.warn_of_drawn_maps()

    def _refuse_another_class(self) -> None:
        sources = self.latents if self.around is None else [self.around]
        index = self.model.class_index(self.request.class_)
        if index is None or self.mix_seeds or len(self.sources) > len(self.latents) > 0:
            return
        for source in sources:
            own = self.model.class_of(Picture(self.request, source))
            if own != self.model.classes[index]:
                raise UsageError(
                    f"That latent has its class already: {own}. Drop {setting('class_')}."
                )

    def with_seeds(self, *seeds: Seeds, **changes: Any) -> Self:
        """The same on other seeds, without reading the maps again."""
        other = copy.copy(self)
        other.request = replace(self.request, seeds=seeds, latents=(), **changes)
        other.sources = _Chain(read_latents(seeds, self.model))
        other.mix_seeds = _Chain(other.request.mix_seeds)
        return other

    @property
    def latents(self) -> list[NamedLatent]:
        return [x for part in self.sources.parts if not isinstance(part, range) for x in part]

    @property
    def per_map(self) -> int:
        """With no seeds, a map's name decides its seed."""
        return max(len(self.sources), bool(self.maps)) * max(1, len(self.mix_seeds))

    def __len__(self) -> int:
        return self.per_map * (1 if self.maps_take_turns else max(1, len(self.maps)))

    def __getitem__(self, index: Any) -> Any:
        row, column = divmod(range(len(self))[index], self.per_map)
        column, mix = divmod(column, max(1, len(self.mix_seeds)))
        turn = column if self.maps_take_turns else row
        guide = self.maps[turn % len(self.maps)] if self.maps else None
        if guide and not self.sources:
            source = zlib.crc32(as_text(guide.name).encode())
        else:
            source = self.sources[column]
        mix_seed = self.mix_seeds[mix] if self.mix_seeds else None
        if self.around is None:
            return Picture(self.request, source, None, mix_seed, guide)
        return Picture(self.request, self.around, source, mix_seed, guide)

    def pictures(self) -> Iterator[np.ndarray]:
        return self.model.pictures(self, self.request.scale)

    @property
    def columns(self) -> int | None:
        """Of its grid, if it has a row for each map or a column for each seed that it mixes."""
        has_rows = self.maps and self.maps[0].name and not self.maps_take_turns
        return len(self.mix_seeds) or (self.per_map if has_rows and self.per_map > 1 else None)

    def name_of(self, picture: Picture) -> str:
        if not (picture.guide and picture.guide.name):
            return picture.name
        return f"{picture.guide.name}_{picture.name}" if self.per_map > 1 else picture.guide.name

    @property
    def metadata(self) -> Metadata:
        """For a file that holds all the pictures."""
        metadata = {
            **self.model.request_metadata(self.request),
            "latents": ",".join(latent.digest for latent in self.latents),
            "seeds": format_seeds(part for part in self.sources.parts if isinstance(part, range)),
            "mix_seeds": format_seeds(self.request.mix_seeds),
        }
        if (around := self.around) is not None:
            metadata["around"] = str(around) if isinstance(around, int) else around.digest
        if self.maps:
            digests = {guide.name: guide.digest for guide in self.maps}
            metadata["maps"] = checkpoint.digest({}, digests)[:16]
        return {key: value for key, value in metadata.items() if value}
