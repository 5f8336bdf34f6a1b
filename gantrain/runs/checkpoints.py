"""A run's numbered checkpoints: writing, choosing, falling back and pruning."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gantrain.errors import UsageError
from gantrain.runs import checkpoint
from gantrain.runs.checkpoint import Checkpoint, DamagedCheckpoint
from gantrain.runs.scores import Scores, ranked
from gantrain.runtime import console
from gantrain.runtime.files import write_atomically, writing


class Link(NamedTuple):
    step: int
    parent: int | None


class LoadedCheckpoint(NamedTuple):
    checkpoint: Checkpoint
    number: int | None  # None for a file from outside the run
    path: Path


def run_names(models_dir: str | Path) -> list[str]:
    """The runs that have a checkpoint."""
    return sorted({path.parent.name for path in Path(models_dir).glob("*/model_*.safetensors")})


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scores = Scores(folder)
        self._lineage_path = folder / "lineage.json"

    def path(self, number: int) -> Path:
        return self.folder / f"model_{number}.safetensors"

    def numbers(self) -> list[int]:
        names = (path.name for path in self.folder.glob("model_*.safetensors"))
        matches = (re.fullmatch(r"model_(0|[1-9][0-9]*)\.safetensors", name) for name in names)
        return sorted(int(match[1]) for match in matches if match)

    def require_some(self) -> list[int]:
        if numbers := self.numbers():
            return numbers
        raise UsageError(f"There is no checkpoint in {self.folder}. {self._other_runs()}")

    def lineage(self) -> dict[int, Link]:
        """Each checkpoint's step and parent. Kept beside them, it outlives damage and pruning."""
        links = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):
            recorded = json.loads(self._lineage_path.read_bytes())
            links = {int(number): Link(**link) for number, link in recorded.items()}
        for number in set(self.numbers()) - set(links):
            with suppress(UsageError):
                header = checkpoint.read_header(self.path(number))
                links[number] = Link(header.step, header.parent)
        return links

    def ancestry(self, number: int | None) -> Iterator[int]:
        """`number`, its parent, and so on. Where nothing is known, the one before is the parent."""
        links = self.lineage()
        while number is not None and number >= 0:
            yield number
            parent = links[number].parent if number in links else number - 1
            number = parent if parent is None else min(parent, number - 1)

    def branch(self) -> list[int]:
        """The newest checkpoint and its ancestors, the oldest first, deleted ones too."""
        return sorted(self.ancestry(max(self.numbers(), default=None)))

    def ranking(self) -> list[int]:
        """The branch's checkpoints that are scored and still there, the best first."""
        numbers = set(self.numbers())
        return [number for number in ranked(self.scores.series(self.branch())) if number in numbers]

    def last_shared_step(self, one: int | None, other: int | None) -> int:
        """The step up to which two checkpoints have one history; -1 if they have none."""
        links = self.lineage()
        shared = set(self.ancestry(one)) & set(self.ancestry(other)) & set(links)
        return links[max(shared)].step if shared else -1

    def write(self, saved: Checkpoint) -> int:
        links = self.lineage()
        number = max([*links, *self.numbers()], default=-1) + 1
        write_atomically(self.path(number), checkpoint.encode(saved))
        links[number] = Link(saved.header.step, saved.header.parent)
        recorded = {number: link._asdict() for number, link in sorted(links.items())}
        write_atomically(self._lineage_path, json.dumps(recorded).encode())
        return number

    def load(self, choice: int | str | None = None) -> LoadedCheckpoint:
        """A checkpoint by number or path, or the best; by default, the newest that is whole."""
        if isinstance(choice, str) and choice != "best":
            return self._load_file(Path(choice))
        numbers = self.require_some()
        if choice is None:
            return self.nearest_whole(numbers[-1])
        if isinstance(choice, str):
            return self._load_best()
        if choice not in numbers:
            raise UsageError(
                f"There is no checkpoint {choice} in {self.folder}. "
                f"It has: {', '.join(map(str, numbers))}."
            )
        try:
            return self._load_file(self.path(choice))
        except DamagedCheckpoint as damage:
            others = ", ".join(str(number) for number in numbers if number != choice)
            raise UsageError(f"{damage} Choose another of: {others or 'none'}.") from None

    def nearest_whole(self, newest: int) -> LoadedCheckpoint:
        numbers = self.numbers()
        for number in self.ancestry(newest):
            if number in numbers:
                try:
                    return self._load_file(self.path(number))
                except DamagedCheckpoint as damage:
                    console.warn(f"{damage} Skipping it.")
        raise UsageError(
            f"Checkpoint {newest} in {self.folder} is damaged, and has no whole ancestor.\n"
            "Restore a copy, choose another with --load-from, or start over with --new."
        )

    def _load_best(self) -> LoadedCheckpoint:
        ranking = self.ranking()
        for number in ranking:
            try:
                found = self._load_file(self.path(number))
            except DamagedCheckpoint as damage:
                console.warn(f"{damage} Skipping it.")
                continue
            links = self.lineage()
            if links and links[max(links)].step > links.get(max(ranking), Link(0, None)).step:
                console.warn(
                    f"Checkpoint {number} is the best up to {max(ranking)}. "
                    "To rank the later ones too, run `gantrain metrics --all` on this run."
                )
            return found
        raise UsageError(
            f"No checkpoint in {self.folder} has a score yet, so none is known to be the best.\n"
            "Run `gantrain metrics --all` on this run, or choose one by its number."
        )

    def _load_file(self, path: Path) -> LoadedCheckpoint:
        loaded, real = checkpoint.read(path), path.resolve()
        own = (number for number in self.numbers() if self.path(number).resolve() == real)
        return LoadedCheckpoint(loaded, next(own, None), path)

    def _other_runs(self) -> str:
        names = sorted({path.parent.name for path in self.folder.parent.glob("*/model_*")})
        if names:
            return f"Choose a run with --name: {', '.join(names)}."
        return "Train first (gantrain --data ./images), or check --name and --models-dir."

    def prune(self, keep_last: int) -> None:
        """Delete all but the newest, sparing the best, and those gone back to or from."""
        numbers = self.numbers()
        # Each way of scoring has its own best, on this branch and on those that were left.
        spared: set[int | None] = {
            ranked(series)[0]
            for among in (numbers, set(numbers) & set(self.branch()))
            for series in self.scores.all_series(among)
        }
        links = self.lineage()
        for number, link in links.items():
            before = links.get(number - 1)
            # With no step between two checkpoints, the second swapped the discriminator.
            if before and (link.parent != number - 1 or link.step == before.step):
                spared |= {link.parent, number - 1}
        for number in numbers[:-keep_last]:
            if number not in spared:
                with writing(self.path(number)):
                    self.path(number).unlink()
