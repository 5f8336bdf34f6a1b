"""Writing a model's pictures to files, none of which replaces another."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from gantrain import checkpoint, console
from gantrain.errors import UsageError
from gantrain.files import write_atomically
from gantrain.inference.pictures import grid, png
from gantrain.inference.sampler import Sampler, averaged_generator
from gantrain.runs.checkpoints import Found

_LARGEST_GRID_PIXELS = 8192**2


class Artist:
    def __init__(self, found: Found, device: str, truncation: float) -> None:
        self._sampler = Sampler(averaged_generator(found.checkpoint).to(device))
        self._truncation = truncation
        self._notes = {
            "trunc_psi": str(truncation),
            "checkpoint": found.path.name.encode(errors="replace").decode(),
            "step": str(found.checkpoint.header.step),
            "weights": checkpoint.digest(found.checkpoint.part("generator_ema"))[:16],
        }

    def write_grid(self, seeds: Sequence[range], path: Path) -> None:
        count = sum(map(len, seeds))
        if count * self._sampler.generator.image_size**2 > _LARGEST_GRID_PIXELS:
            raise UsageError(f"{count:,} pictures are too many for a grid. Give --out a folder.")
        notes = self._notes | {"seeds": ",".join(f"{part[0]}-{part[-1]}" for part in seeds)}
        if _is_wanted(path, notes):
            pictures = list(self._sampler.pictures(itertools.chain(*seeds), self._truncation))
            write_atomically(path, png(grid(pictures), notes), durable=False)

    def write_singles(self, seeds: Sequence[range], folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"--out {folder} is a file. Name a folder, or a new .png for a grid.")

        def file_of(seed: int) -> tuple[Path, dict[str, str]]:
            return folder / f"seed_{seed}.png", self._notes | {"seed": str(seed)}

        def wanted() -> Iterator[int]:
            return (seed for seed in itertools.chain(*seeds) if _is_wanted(*file_of(seed)))

        count = sum(1 for _ in wanted())  # Any clash is found before the first file is written.
        for_names, for_pictures = itertools.tee(wanted())
        drawn = zip(for_names, self._sampler.pictures(for_pictures, self._truncation), strict=True)
        for seed, picture in console.progress_bar("Drawing", count, " pictures", iterable=drawn):
            path, notes = file_of(seed)
            write_atomically(path, png(picture, notes), durable=False)


def _is_wanted(path: Path, notes: dict[str, str]) -> bool:
    """False if this very picture is there already. Any other file in its place is an error."""
    if not os.path.lexists(path):
        return True
    with suppress(OSError), Image.open(path, formats=["PNG"]) as existing:
        if notes.items() <= existing.info.items():
            return False
    raise UsageError(f"{path} exists, and holds something else. Move it, or choose another --out.")
