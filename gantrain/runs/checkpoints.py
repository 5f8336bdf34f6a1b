"""A run's numbered checkpoints: writing, choosing, falling back and pruning."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gantrain.errors import GantrainError, UsageError, command, setting, short_list
from gantrain.runs import checkpoint, hub
from gantrain.runs.checkpoint import Checkpoint, DamagedCheckpoint
from gantrain.runs.scores import Scoreboard, Scores
from gantrain.runtime import console
from gantrain.runtime.files import DiskFull, Taken, delete, write_atomically, writing

_FILE_NAME = re.compile(r"model_(0|[1-9][0-9]{0,30})\.safetensors")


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
        try:
            matches = [_FILE_NAME.fullmatch(path.name) for path in self.folder.iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise UsageError(f"Cannot read the folder {self.folder}: {error.strerror}.") from None
        return sorted(int(match[1]) for match in matches if match)

    def require_some(self) -> list[int]:
        if numbers := self.numbers():
            return numbers
        names, name = run_names(self.folder.parent), self.folder.name
        foreign = _newest_pt(self.folder, "") or _newest_pt(Path("models", name), "")
        if foreign := foreign or (None if names else _newest_pt(Path("models"), "*/")):
            convert = command("import", file=foreign, name=name)
            cure = f"{foreign} is stylegan2_pytorch's. Convert it first: {convert}"
        elif names:
            cure = f"Choose a run with {setting('name')}: {short_list(names)}."
        else:
            cure = (
                f"Train first (`{command('train', data='./images')}`), "
                f"or check {setting('name')} and {setting('models_dir')}."
            )
        raise UsageError(f"There is no checkpoint in {self.folder}. {cure}")

    def lineage(self) -> dict[int, Link]:
        """Each checkpoint's step and parent. lineage.json keeps those of deleted ones too."""
        links = {}
        with suppress(AttributeError, OSError, RecursionError, TypeError, ValueError):
            recorded = json.loads(self._lineage_path.read_bytes())
            links = {int(number): Link(**link) for number, link in recorded.items()}
        links = {number: link for number, link in links.items() if _is_valid(number, link)}
        for number in set(self.numbers()) - set(links):
            with suppress(UsageError):
                header = checkpoint.read_header(self.path(number))
                if _is_valid(number, link := Link(header.step, header.parent)):
                    links[number] = link
        return links

    def ancestry(self, number: int | None) -> Iterator[int]:
        """`number`, its parent, and so on. An unknown parent is taken to be the previous one."""
        links = self.lineage()
        known = {*links, *self.numbers()}
        while number is not None:
            yield number
            link = links.get(number)
            if link and (link.parent is None or link.parent < number):
                number = link.parent
            else:
                number = max((other for other in known if other < number), default=None)

    def branch(self) -> list[int]:
        """The newest checkpoint and its ancestors, oldest first, including deleted ones."""
        return sorted(self.ancestry(max(self.numbers(), default=None)))

    def scoreboard(self, number: int | None = None) -> Scoreboard:
        """The scores of a checkpoint and its ancestors; by default, of the newest."""
        steps = {n: link.step for n, link in self.lineage().items()}
        branch = self.branch() if number is None else list(self.ancestry(number))
        return Scoreboard(self.scores.entries(), steps, branch, self.numbers())

    def ranking(self) -> list[int]:
        """The branch's checkpoints that have a score and still exist, best first."""
        return self.scoreboard().ranking

    def score_rows(self, number: int) -> list[dict[str, Any]]:
        """The comparable scores of a checkpoint and its ancestors, oldest first."""
        return self.scoreboard(number).rows()

    def last_shared_step(self, one: int | None, other: int | None) -> int:
        """The step of two checkpoints' last common ancestor; -1 if they have none."""
        links = self.lineage()
        shared = set(self.ancestry(one)) & set(self.ancestry(other)) & set(links)
        return links[max(shared)].step if shared else -1

    def next_number(self, parent: int | None) -> int:
        return max([*self.lineage(), *self.numbers(), -1 if parent is None else parent]) + 1

    def write(self, saved: Checkpoint, keep_last: int | None = None) -> int:
        """Save under the next free number, and return it. With `keep_last`, also prune."""
        content, parent = checkpoint.encode(saved), saved.header.parent
        try:
            number = self._publish(content, parent)
        except DiskFull:
            if keep_last is None:
                raise
            self.prune(max(1, keep_last - 1), pending=saved.header)
            number = self._publish(content, parent)
        recorded = {n: link._asdict() for n, link in sorted(self.lineage().items())}
        with suppress(GantrainError):  # The checkpoint is saved, and its header has the link too.
            write_atomically(self._lineage_path, json.dumps(recorded).encode())
        if keep_last is not None:
            self.prune(keep_last)
        return number

    def _publish(self, content: bytes, parent: int | None) -> int:
        number = self.next_number(parent)
        while True:
            with suppress(Taken):  # by another trainer, on a file system without locks
                write_atomically(self.path(number), content, overwrite=False)
                return number
            number += 1

    def load(self, choice: int | str | None = None) -> LoadedCheckpoint:
        """By number, path, hf:// address or "best". By default, the newest that is intact."""
        if isinstance(choice, str) and choice != "best":
            return self._load_file(hub.local_path(choice))
        numbers = self.require_some()
        if choice is None:
            return self.load_with_fallback(numbers[-1])
        if isinstance(choice, str):
            return self._load_best()
        if choice not in numbers:
            raise UsageError(
                f"There is no checkpoint {choice} in {self.folder}. It has: {short_list(numbers)}."
            )
        try:
            return self._load_file(self.path(choice))
        except DamagedCheckpoint as damage:
            others = short_list([number for number in numbers if number != choice])
            raise UsageError(f"{damage.message} Choose another of: {others or 'none'}.") from None

    def load_with_fallback(self, number: int) -> LoadedCheckpoint:
        """That checkpoint, or if it is damaged or gone, its nearest intact ancestor."""
        existing = set(self.numbers())
        if loaded := self._first_intact([n for n in self.ancestry(number) if n in existing]):
            return loaded
        raise UsageError(
            f"Checkpoint {number} in {self.folder} is damaged, and has no intact ancestor.\n"
            f"Restore a copy, choose another with {setting('load_from')}, "
            f"or start over with {setting('new', True)}."
        )

    def _load_best(self) -> LoadedCheckpoint:
        board, links, score_all = self.scoreboard(), self.lineage(), command("metrics", all=True)
        if not (best := self._first_intact(board.ranking)):
            raise UsageError(
                f"No checkpoint in {self.folder} has a score yet, so there is no best one.\n"
                f"Run `{score_all}` on this run, or choose one by its number."
            )
        if links[max(links)].step > links[max(board.series)].step:
            console.warn(
                f"Checkpoint {best.number} is the best up to {max(board.series)}. "
                f"To rank the later ones too, run `{score_all}` on this run."
            )
        elif board.finalists:
            console.warn(
                f"Checkpoints {short_list(board.finalists)} are too close to tell apart by their "
                f"quick scores. `{score_all}` on this run decides."
            )
        return best

    def _first_intact(self, numbers: list[int]) -> LoadedCheckpoint | None:
        for number in numbers:
            try:
                return self._load_file(self.path(number))
            except DamagedCheckpoint as damage:
                console.warn(f"{damage.message} Skipping it.")
        return None

    def _load_file(self, path: Path) -> LoadedCheckpoint:
        return LoadedCheckpoint(checkpoint.read(path), self._number_of(path), path)

    def _number_of(self, path: Path) -> int | None:
        real = path.resolve()
        return next((n for n in self.numbers() if self.path(n).resolve() == real), None)

    def prune(self, keep_last: int, pending: checkpoint.Header | None = None) -> None:
        """`pending` is the header of a checkpoint that is about to be written."""
        for path in self.expendable(keep_last, pending):
            with writing(path):
                delete(path)  # If Windows has it open, the next save tries again.

    def expendable(self, keep_last: int, pending: checkpoint.Header | None = None) -> list[Path]:
        """All but the newest, the best, and those that a user may want to return to."""
        links = self.lineage()
        numbers = [number for number in self.numbers() if number in links]
        keep: set[int | None] = {*numbers[-keep_last:], *self.scoreboard().worth_keeping}
        # Both sides of a --load-from, and the state before a swap, which has the same step.
        for number, link in links.items():
            previous = links.get(number - 1)
            if previous and (link.parent != number - 1 or link.step == previous.step):
                keep |= {link.parent, number - 1}
        # The donors of swaps. Each header lists the events of its branch.
        events = list(pending.events) if pending else []
        for number in [number for number in numbers if number in keep]:
            with suppress(UsageError):
                events += checkpoint.read_header(self.path(number)).events
        keep |= {event.get("donor") for event in events}
        sources = {event["source"] for event in events if "source" in event}
        keep |= {self._number_of(Path(source)) for source in sources}
        if pending:  # It may be about to start another branch, which has a best of its own.
            keep |= {pending.parent, *self.scoreboard(pending.parent).worth_keeping}
        return [self.path(number) for number in numbers if number not in keep]


def _newest_pt(folder: Path, pattern: str) -> Path | None:
    paths = folder.glob(f"{pattern}model_[0-9]*.pt")
    return max(paths, key=lambda path: (len(path.name), path.name), default=None)


def _is_valid(number: int, link: Link) -> bool:
    values = (number, link.step, 0 if link.parent is None else link.parent)
    return all(type(value) is int and 0 <= value < 10**31 for value in values)
