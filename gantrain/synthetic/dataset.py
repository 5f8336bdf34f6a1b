"""Writing a labelled synthetic data set."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from gantrain.errors import GantrainError, UsageError, setting, short_list
from gantrain.runs import checkpoint
from gantrain.runs.checkpoints import Checkpoints, LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.synthetic.folder import MANIFEST, DatasetFolder, claimed, folder_names, read_journal
from gantrain.synthetic.options import DatasetOptions
from gantrain.synthetic.screening import REASONS, Screen, Tally
from gantrain.synthetic.source import Source, open_source

_NO_CLASS = "pictures"  # the folder of a run without classes
_REALS_AT_ONCE = 256
_CURES = {
    "copies": "Try an earlier checkpoint, or train on more pictures.",
    "duplicates": "Ask for fewer pictures, or train longer.",
    "off_class": "Train longer, or add real pictures of that class.",
}


@dataclasses.dataclass(kw_only=True)
class ClassTally(Tally):
    name: str
    folder: str
    real: int = 0

    @property
    def pictures(self) -> int:
        return self.real + self.generated


def write_dataset(
    options: DatasetOptions, on_progress: Callable[[ClassTally, bool], object] = lambda *_: None
) -> dict[str, Any]:
    """`on_progress` gets a class's counts after each batch, and whether they are final."""
    out, checkpoints = Path(options.out), RunFolder(options).checkpoints
    loaded = _load(options, checkpoints, read_journal(out))
    with open_source(options, loaded) as source:
        _check(options, source)
        with claimed(out):
            journal = _journal(options, source, checkpoints)
            tallies = [ClassTally(**row) for row in journal["classes"]]
            with closing(DatasetFolder(out, journal)) as folder:
                _fill(options, source, folder, tallies, on_progress)
    if short := [tally for tally in tallies if tally.pictures < options.per_class]:
        raise GantrainError(_why_short(options, loaded, short))
    return {
        "path": str(out),
        "manifest": str(out / MANIFEST),
        "checkpoint": str(loaded.path),
        "pictures": sum(tally.pictures for tally in tallies),
        "classes": list(map(dataclasses.asdict, tallies)),
    }


def _load(
    options: DatasetOptions, checkpoints: Checkpoints, journal: dict[str, Any] | None
) -> LoadedCheckpoint:
    """A folder is finished from the checkpoint that began it, though the run may have gone on."""
    is_same_run = journal is not None and journal["run"] == checkpoints.folder.name
    if journal and is_same_run and options.load_from in (None, "best"):
        number = journal["checkpoint"]
        if number in checkpoints.numbers():
            return checkpoints.load(number)
    return checkpoints.load(options.load_from)


def _check(options: DatasetOptions, source: Source) -> None:
    for location in options.data or source.loaded.checkpoint.header.settings["data"]:
        if Path(options.out).resolve().is_relative_to(Path(location).resolve()):
            raise UsageError(
                f"{options.out} is inside the data {location}, so its pictures would be taken "
                f"for real ones. Choose another {setting('out')}."
            )
    if options.top_up and source.evaluator.catalog.preprocessing.crop_size:
        raise UsageError(
            f"This run trains on crops, which cannot be counted. Drop {setting('top_up')}."
        )


def _journal(options: DatasetOptions, source: Source, checkpoints: Checkpoints) -> dict[str, Any]:
    """The folder's own, if it was begun in the same way; or a new one."""
    method = {
        "load_from": checkpoint.digest(source.loaded.checkpoint.part("generator_ema")),
        "data": source.evaluator.catalog.fingerprint,
        "extractor": source.evaluator.reals.extractor.name,
        **{name: getattr(options, name) for name in ("top_up", "trunc_psi", "unfiltered")},
    }
    if journal := read_journal(Path(options.out)):
        if changed := [name for name in method if method[name] != journal["method"].get(name)]:
            what = "checkpoint" if changed[0] == "load_from" else setting(changed[0])
            raise UsageError(
                f"{options.out} was begun with another {what}. Choose another {setting('out')}."
            )
        return journal
    names = source.labels.names if source.labels else [""]
    folders = folder_names(names) if source.labels else [_NO_CLASS]
    return {
        "run": checkpoints.folder.name,
        "checkpoint": source.loaded.number,
        "method": method,
        "classes": [{"name": n, "folder": f} for n, f in zip(names, folders, strict=True)],
        "lengths": {},
    }


def _fill(
    options: DatasetOptions,
    source: Source,
    folder: DatasetFolder,
    tallies: list[ClassTally],
    on_progress: Callable[[ClassTally, bool], object],
) -> None:
    screen = Screen(source.evaluator, source.sampler, source.labels, folder.features)
    reals = [own if options.top_up else own[:0] for own in source.real_positions()]
    total = sum(max(options.per_class, len(own)) for own in reals)
    done = sum(tally.pictures for tally in tallies)
    with console.progress_bar("Data set", max(total, done), " pictures", initial=done) as bar:
        for label, tally in enumerate(tallies):
            for writer in (
                _add_reals(source, folder, tally, reals[label]),
                _add_samples(options, source, folder, tally, screen, label),
            ):
                for added in writer:
                    folder.commit(list(map(dataclasses.asdict, tallies)))
                    bar.update(added)
                    on_progress(tally, False)
            on_progress(tally, True)


def _add_reals(
    source: Source, folder: DatasetFolder, tally: ClassTally, positions: np.ndarray
) -> Iterator[int]:
    """Those that the folder lacks, as training saw them. Yields each batch's size."""
    while batch := positions[tally.real :][:_REALS_AT_ONCE].tolist():
        for position in batch:
            file = f"{tally.folder}/real_{tally.real:06}.png"
            facts = {"class": tally.name, "source": "real"}
            folder.add(file, source.evaluator.catalog.picture(position), facts)
            tally.real += 1
        yield len(batch)


def _add_samples(
    options: DatasetOptions,
    source: Source,
    folder: DatasetFolder,
    tally: ClassTally,
    screen: Screen,
    label: int,
) -> Iterator[int]:
    """Yields each batch's size."""
    path, step = source.loaded.path, source.loaded.checkpoint.header.step
    shared = {"class": tally.name, "source": "generated", "trunc_psi": options.trunc_psi}
    shared |= {"checkpoint": f"{path.parent.name}/{path.name}", "step": step}
    wanted, drop = options.per_class - tally.real, not options.unfiltered
    for seeds, kept in screen.fill(label, tally, wanted, options.trunc_psi, drop=drop):
        files = {seed: f"{tally.folder}/seed_{seed:06}.png" for seed in seeds}
        for seed, picture, distance, ratio in kept:
            own = {"seed": seed, "distance": round(distance, 3), "distance_ratio": round(ratio, 3)}
            folder.add(files.pop(seed), picture, shared | own)
        folder.discard(files.values())
        yield len(kept)


def _why_short(options: DatasetOptions, loaded: LoadedCheckpoint, short: list[ClassTally]) -> str:
    worst = min(short, key=lambda tally: tally.pictures)
    names = short_list([tally.name or tally.folder for tally in short])
    cause = max(REASONS, key=lambda reason: getattr(worst, reason))
    return (
        f"{loaded.path} cannot fill {names}, so {options.out} is incomplete.\n"
        f"{worst.name or 'It'} has {worst.pictures:,} of {options.per_class:,} pictures. "
        f"Of {worst.tried:,} samples, these were dropped: {worst.dropped}.\n"
        f"{_CURES[cause]} Another checkpoint needs another {setting('out')}."
    )
