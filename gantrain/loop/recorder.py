"""What rank 0 writes as the run goes on: checkpoints, grids, scores and the log."""

from pathlib import Path
from typing import Any

from gantrain.config.flags import MODEL, TRAINING
from gantrain.data.loader import Loader
from gantrain.data.stats import SKIPPED_FILE
from gantrain.inference.pictures import grid, grid_side, png
from gantrain.inference.sampler import Sampler
from gantrain.loop.origin import DIGESTS, Origin, load_state
from gantrain.loop.reporter import Reporter
from gantrain.loop.scorer import Scorer
from gantrain.recipes.base import Recipe
from gantrain.runs.checkpoint import Checkpoint, Header
from gantrain.runs.folder import RunFolder
from gantrain.runs.history import History
from gantrain.runtime.files import write_atomically
from gantrain.training.trainer import Progress, Trainer


class Recorder:
    def __init__(self, folder: RunFolder, recipe: Recipe, trainer: Trainer, loader: Loader) -> None:
        self.folder, self.trainer, self._loader = folder, trainer, loader
        self.recipe, self.settings = recipe, recipe.settings
        self.history = History(folder.samples)
        self.head: int | None = None  # the checkpoint from which the present state descends
        self._events: list[dict[str, Any]] = []
        self._applied_once: dict[str, Any] = {}
        self._drawn: tuple[int, bytes] | None = None  # a step, and its grid
        self.reporter = Reporter(self.settings, self._events)
        self._scorer = Scorer(folder, self.settings, trainer, loader.catalog)

    def begin(self, origin: Origin) -> None:
        self._applied_once = origin.applied_once
        step = self.trainer.progress.step
        if origin.found:
            self.head = origin.found.number
            self._events += origin.found.checkpoint.header.events
            self.note("went back" if "load_from" in origin.once else "resumed")
            if self.head != origin.newest or self.head is None:
                step = self.folder.checkpoints.last_shared_step(self.head, origin.newest)
        if origin.donor:
            self.note("swapped the discriminator", source=str(origin.donor.path))

        # Saved first: until then, a kill leaves the run as it was, and its history must stay too.
        if origin.once or not origin.found:
            self._write_checkpoint()
        self.history.set_aside_after(step)
        tiles = grid_side(self.settings.image_size) ** 2
        reals = self._loader.batch(range(tiles), read_ahead=False).pixels
        write_atomically(self.history.reals_path, png(grid(reals)), durable=False)
        if skipped := self._loader.catalog.stats.skipped:
            lines = "".join(f"{line}\n" for line in sorted(skipped))
            content = lines.encode(errors="backslashreplace")
            write_atomically(self.folder.samples / SKIPPED_FILE, content, durable=False)
        if not self.grid_path.exists():
            self._draw(self.grid_path)
        self.reporter.begin(is_new_run=not origin.found or origin.newest is None)

    @property
    def grid_path(self) -> Path:
        assert self.head is not None
        return self.history.grid_path(self.head)

    @property
    def checkpoint_path(self) -> Path:
        assert self.head is not None
        return self.folder.checkpoints.path(self.head)

    def as_checkpoint(self) -> Checkpoint:
        trainer, catalog = self.trainer, self._loader.catalog
        header = Header(
            step=trainer.progress.step,
            images_seen=trainer.progress.images_seen,
            seconds=trainer.progress.seconds,
            rollbacks=trainer.progress.rollbacks,
            micro_batch_limit=trainer.progress.micro_batch_limit,
            parent=self.head,
            settings=self.settings.of_kind(MODEL, TRAINING),
            architecture=dict(self.recipe.architecture),
            classes=self._loader.classes,
            data_fingerprint=catalog.fingerprint,
            events=self._events,
            applied_once=self._applied_once,
        )
        return Checkpoint(header, trainer.state.arrays() | {DIGESTS: catalog.digests})

    def after_step(self, seconds: float) -> None:
        self.reporter.budget.earn(seconds)
        self._scorer.after_step(seconds)

    def log(self, row: dict[str, float]) -> None:
        self.history.log(row)
        self.reporter.logged(row)

    def save(self) -> None:
        self._write_checkpoint()
        self._draw(self.grid_path)
        self.reporter.drew(self.trainer.progress.step, self.grid_path)

    def score(self, *, in_full: bool, seconds_left: float) -> None:
        """Score the checkpoint that was just saved, if that was asked for or time allows."""
        assert self.head is not None
        scores = self._scorer.after_save(self.head, in_full=in_full, seconds_left=seconds_left)
        if scores is not None:
            self.reporter.scored(self.head, self.trainer.progress.step, scores)

    def preview(self) -> None:
        step = self.trainer.progress.step
        self._draw(path := self.history.preview_path(step))
        self.reporter.drew(step, path)

    def roll_back(self, reason: str) -> None:
        """Return to the last checkpoint, from where other draws lead on."""
        assert self.head is not None
        before = self.trainer.progress
        found = self.folder.checkpoints.nearest_whole(self.head)
        load_state(self.trainer, found)
        self.trainer.progress = Progress.at(found.checkpoint.header)
        self.trainer.progress.rollbacks = before.rollbacks + 1
        self.trainer.progress.micro_batch_limit = before.micro_batch_limit
        self.head, self._drawn = found.number, None
        self.note("rolled back", reason=reason)
        self.history.set_aside_after(self.trainer.progress.step)
        self.reporter.history_changed()

    def _write_checkpoint(self) -> None:
        self.head = self.folder.checkpoints.write(self.as_checkpoint())
        if isinstance(keep_last := self.settings.keep_last, int):
            self.folder.checkpoints.prune(keep_last)

    def _draw(self, path: Path) -> None:
        step = self.trainer.progress.step
        if not self._drawn or self._drawn[0] != step:
            settings, sampler = self.settings, Sampler(self.trainer.generator_ema)
            self._drawn = step, png(sampler.preview(settings.num_image_tiles, settings.trunc_psi))
        write_atomically(path, self._drawn[1], durable=False)

    def note(self, event: str, **details: Any) -> None:
        self._events.append({"event": event, "step": self.trainer.progress.step, **details})
