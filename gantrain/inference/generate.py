"""Drawing subjects into files: one each, a grid, or a table of mixed styles."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from gantrain.errors import UsageError
from gantrain.inference.outputs import Notes, is_wanted, write_picture
from gantrain.inference.pictures import grid
from gantrain.inference.sampler import Latent
from gantrain.inference.subjects import Origins, Subject, Subjects
from gantrain.runtime import console

_LARGEST_GRID_PIXELS = 8192**2


def write_singles(subjects: Subjects, folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--out {folder} is a file. Name a folder, or a new .png for a grid.")

    def file_of(subject: Subject) -> tuple[Path, Notes]:
        return folder / f"{subjects.name_of(subject)}.png", subjects.notes_of(subject)

    def wanted() -> Iterator[Subject]:
        return (subject for subject in subjects if is_wanted(*file_of(subject)))

    # Any clash is found before the first file is written. In a new folder there can be none.
    count = sum(1 for _ in wanted()) if folder.exists() else len(subjects)
    for_names, for_pictures = itertools.tee(wanted())
    pictures = _drawn(subjects, map(subjects.latent, for_pictures), count)
    for subject, picture in zip(for_names, pictures, strict=True):
        path, notes = file_of(subject)
        write_picture(path, picture, notes)


def write_grid(subjects: Subjects, path: Path) -> None:
    """With maps and several seeds, a row for each map."""
    refuse_a_huge_grid(subjects, len(subjects), "Give --out a folder.")
    notes = subjects.notes_of_all(subjects.origins)
    if is_wanted(path, notes):
        columns = len(subjects.origins) if subjects.maps and len(subjects.origins) > 1 else None
        pictures = _drawn(subjects, map(subjects.latent, subjects), len(subjects))
        write_picture(path, grid(list(pictures), columns), notes)


def write_mixing_table(
    subjects: Subjects, columns: Origins, slot: int | None, path: Path, *, headings: bool = True
) -> None:
    """Each cell has its row's coarse styles and, from `slot` on, its column's fine ones."""
    num_ws = subjects.model.generator.num_ws
    if num_ws == 1:
        raise UsageError(
            "This model has one style for the whole picture, so there are none to mix. "
            "Drop --mix-seeds, or train a run with --recipe stylegan2."
        )
    slot = num_ws // 2 if slot is None else slot
    if slot >= num_ws:
        raise UsageError(f"--mix-from must be from 1 to {num_ws - 1} for this model, not {slot}.")
    count = (len(subjects) + headings) * (len(columns) + headings)
    refuse_a_huge_grid(subjects, count, "Give fewer seeds.")
    notes = {
        **subjects.notes_of_all(subjects.origins),
        "mix_seeds": columns.notes["seeds"],
        "mix_from": str(slot),
    }
    if not is_wanted(path, notes):
        return
    fine = [subjects.latent(Subject(origin)) for origin in columns]

    def cells() -> Iterator[Latent]:
        yield from fine if headings else ()
        for coarse in map(subjects.latent, subjects):
            yield from [coarse] if headings else ()
            for other in fine:
                yield coarse._replace(styles=torch.cat([coarse.styles[:slot], other.styles[slot:]]))

    pictures = list(_drawn(subjects, cells(), count - headings))
    corner: Sequence[np.ndarray] = [np.zeros_like(pictures[0])] if headings else []
    write_picture(path, grid([*corner, *pictures], len(columns) + headings), notes)


def refuse_a_huge_grid(subjects: Subjects, count: int, cure: str) -> None:
    if count * subjects.model.generator.image_size**2 > _LARGEST_GRID_PIXELS:
        raise UsageError(f"{count:,} pictures are too many for a grid. {cure}")


def _drawn(subjects: Subjects, latents: Iterable[Latent], count: int) -> Iterable[np.ndarray]:
    pictures = subjects.model.sampler.draw(latents)
    return console.progress_bar("Drawing", count, " pictures", iterable=pictures, delay=0.5)
