"""The pictures that a command's flags select, as a sequence of specs."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gantrain.inference.model import Model
from gantrain.inference.outputs import Metadata, as_text
from gantrain.inference.reading import GuideMap
from gantrain.inference.spec import NamedLatent, PictureSpec, Source
from gantrain.runs import checkpoint


@dataclass(frozen=True)
class Selection(Sequence[PictureSpec]):
    """Latents and then seeds, on each guide map. It is lazy, as a range may hold 2**32 seeds."""

    template: PictureSpec  # the class, truncation, spread and edits of them all
    seeds: Sequence[range] = ()
    latents: Sequence[NamedLatent] = ()
    around: Source | None = None  # If given, the seeds number its variations.
    maps: Sequence[GuideMap] = ()
    maps_take_turns: bool = False  # one map for each seed, in place of every map for every seed

    @property
    def source_count(self) -> int:
        return len(self.latents) + sum(map(len, self.seeds))

    def __len__(self) -> int:
        map_count = 1 if self.maps_take_turns else max(1, len(self.maps))
        return map_count * max(1, self.source_count)

    def __getitem__(self, index: Any) -> Any:
        row, column = divmod(range(len(self))[index], max(1, self.source_count))
        turn = column if self.maps_take_turns else row
        guide = self.maps[turn % len(self.maps)] if self.maps else None
        if guide and not self.source_count:
            source: Source = zlib.crc32(as_text(guide.name).encode())
        else:
            source = self._source(column)
        if self.around is not None and isinstance(source, int):
            return replace(self.template, source=self.around, variation=source, guide=guide)
        return replace(self.template, source=source, guide=guide)

    def _source(self, index: int) -> Source:
        parts: list[Sequence[Source]] = [self.latents, *self.seeds]
        for part in parts:
            if index < len(part):
                return part[index]
            index -= len(part)
        raise IndexError(index)

    @property
    def columns(self) -> int | None:
        """Of its grid, if it has a row for each map."""
        has_rows = self.maps and not self.maps_take_turns and self.source_count > 1
        return self.source_count if has_rows else None

    def name_of(self, spec: PictureSpec) -> str:
        if not isinstance(spec.guide, GuideMap):
            return spec.name
        return f"{spec.guide.name}_{spec.name}" if self.source_count > 1 else spec.guide.name

    def metadata(self, model: Model) -> Metadata:
        """For a file that holds all the pictures."""
        metadata = {
            **model.shared_metadata(self[0]),
            "latents": ",".join(latent.digest for latent in self.latents),
            "seeds": format_seeds(self.seeds),
        }
        if (around := self.around) is not None:
            metadata["around"] = str(around) if isinstance(around, int) else around.digest
            metadata["spread"] = str(self.template.spread)
        if self.maps:
            digests = {guide.name: guide.digest for guide in self.maps}
            metadata["maps"] = checkpoint.digest({}, digests)[:16]
        return {key: value for key, value in metadata.items() if value}


def format_seeds(seeds: Sequence[range]) -> str:
    return ",".join(f"{part[0]}-{part[-1]}" for part in seeds)
