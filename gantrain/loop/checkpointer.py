"""Moving the training state between the trainer, checkpoints on disk and the other ranks."""

from contextlib import suppress
from typing import Any

from gantrain.config.flags import MODEL, TRAINING
from gantrain.data.loader import Loader
from gantrain.errors import GantrainError, UsageError
from gantrain.inference.sampler import Sampler
from gantrain.recipes.base import Recipe
from gantrain.runs import checkpoint
from gantrain.runs.checkpoint import Arrays, Checkpoint, Header
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runs.writer import Writer
from gantrain.training.trainer import Progress, Trainer


class Checkpointer:
    """`broadcast` and `require_equal_ranks` are for all ranks. Only rank 0 calls the rest."""

    def __init__(self, folder: RunFolder, recipe: Recipe, trainer: Trainer, loader: Loader) -> None:
        self.folder, self.recipe, self.trainer, self.loader = folder, recipe, trainer, loader
        self.writer = Writer()
        self.announced_number = 0  # of the last write, which may still be under way
        self._calibrated: tuple[int, Arrays] | None = None  # a step, and its EMA's statistics
        # These three change only once a checkpoint is on the disk.
        self.number: int | None = None  # of the checkpoint that the present state descends from
        self.saved_step = 0
        self.has_written = False

        self.events: list[dict[str, Any]] = []
        self.applied_once: dict[str, Any] = {}

    def add_event(self, event: str, **details: Any) -> None:
        self.events.append({"event": event, "step": self.trainer.progress.step, **details})

    @property
    def statistics(self) -> Arrays | None:
        """The EMA generator's calibration, while the weights are those that were saved."""
        step, statistics = self._calibrated or (None, None)
        return statistics if step == self.trainer.progress.step else None

    @property
    def _keep_last(self) -> int | None:
        keep_last = self.recipe.settings.keep_last
        return keep_last if isinstance(keep_last, int) else None

    def make_room(self) -> None:
        """Prune before a run goes on. On a full disk, even its first small file would fail."""
        if self._keep_last and self.trainer.progress.step < self.recipe.settings.num_train_steps:
            self.folder.checkpoints.prune(self._keep_last, pending=self._header())

    def write(self, *, in_haste: bool = False) -> None:
        """Hand the present state to the writer, which must have finished the previous one."""
        self.folder.follow_move()
        checkpoints, state = self.folder.checkpoints, self._snapshot()
        arrays = {**state.arrays, **({} if in_haste else self._calibrate())}
        if self.writer.in_background:  # They may share the memory of tensors that steps change.
            arrays = {name: array.copy() for name, array in arrays.items()}
        self.announced_number = number = checkpoints.next_number(self.number)

        def write() -> None:
            self.number = checkpoints.write(Checkpoint(state.header, arrays), self._keep_last)
            self.saved_step, self.has_written = state.header.step, True
            if self.number != number:
                raise GantrainError(
                    f"Another process is also writing to {checkpoints.folder}, so this one "
                    f"stopped. It is saved as checkpoint {self.number}."
                )

        self.writer.submit(write)

    def load(self, loaded: LoadedCheckpoint) -> None:
        if mismatch := self.trainer.state.find_mismatch(loaded.checkpoint.arrays):
            raise UsageError(f"{loaded.path} does not fit the model that it describes: {mismatch}.")
        self._restore(loaded.checkpoint)
        self.number = loaded.number

    def roll_back(self, reason: str) -> None:
        """Reload the last checkpoint. The rollback count is part of every seed, so steps differ."""
        assert self.number is not None
        before, left = self.trainer.progress, self.number
        self.load(self.folder.checkpoints.load_with_fallback(left))
        self.trainer.progress.rollbacks = before.rollbacks + 1
        self.trainer.progress.micro_batch_limit = before.micro_batch_limit
        self.add_event("rolled back", reason=reason)
        self.folder.history.set_aside_after(self.trainer.progress.step, left)

    def broadcast(self) -> None:
        """Give every rank the saved state of rank 0, so that the others need no shared disk."""
        group = self.trainer.group
        if group.size > 1:
            content = checkpoint.encode(self._snapshot()) if group.is_main else b""
            content = group.broadcast(content, "the state from rank 0")
            if not group.is_main:
                self._restore(checkpoint.decode(content, "The state from rank 0"))
        self.saved_step = self.trainer.progress.step

    def require_equal_ranks(self) -> None:
        group = self.trainer.group
        if group.size == 1:
            return
        own = checkpoint.digest(self.trainer.state.arrays())
        hashes = group.gather(own, "the other processes' hashes")
        if drifted := [rank for rank, other in enumerate(hashes) if other != hashes[0]]:
            raise GantrainError(
                f"The weights of rank {drifted[0]} have drifted from those of rank 0, so step "
                f"{self.trainer.progress.step:,} was not saved. Mixed or faulty hardware does "
                "this, as does a callback that changes weights.\n"
                "Run the command again to continue from the last checkpoint."
            )

    def _restore(self, saved: Checkpoint) -> None:
        self._calibrated = None
        self.trainer.state.load(saved.arrays)
        self.trainer.progress = Progress.at(saved.header)

    def _calibrate(self) -> Arrays:
        """Stored with the weights, this saves every reader the time. A save never depends on it."""
        with suppress(Exception):
            statistics = Sampler(self.trainer.generator_ema).statistics
            self._calibrated = self.trainer.progress.step, statistics
        return self.statistics or {}

    def _snapshot(self) -> Checkpoint:
        return Checkpoint(self._header(), self.trainer.state.arrays() | self.loader.arrays())

    def _header(self) -> Header:
        progress = self.trainer.progress
        return Header(
            step=progress.step,
            images_seen=progress.images_seen,
            seconds=progress.seconds,
            rollbacks=progress.rollbacks,
            micro_batch_limit=progress.micro_batch_limit,
            parent=self.number,
            settings=self.recipe.settings.of_kind(MODEL, TRAINING),
            architecture=dict(self.recipe.architecture),
            classes=self.loader.classes,
            data_fingerprint=self.loader.catalog.fingerprint,
            events=list(self.events),
            applied_once=self.applied_once,
        )
