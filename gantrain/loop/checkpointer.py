"""Moving the training state between the trainer, checkpoints on disk and the other ranks."""

from typing import Any

from gantrain.config.flags import MODEL, TRAINING
from gantrain.data.loader import Loader
from gantrain.errors import GantrainError, UsageError
from gantrain.recipes.base import Recipe
from gantrain.runs import checkpoint
from gantrain.runs.checkpoint import Checkpoint, Header
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.training.trainer import Progress, Trainer


class Checkpointer:
    """`broadcast` and `require_equal_ranks` are for all ranks. Only rank 0 calls the rest."""

    def __init__(self, folder: RunFolder, recipe: Recipe, trainer: Trainer, loader: Loader) -> None:
        self.folder, self.recipe, self.trainer, self.loader = folder, recipe, trainer, loader
        self.number: int | None = None  # of the checkpoint that the present state descends from
        self.saved_step = 0
        self.has_written = False
        self.events: list[dict[str, Any]] = []
        self.applied_once: dict[str, Any] = {}

    def add_event(self, event: str, **details: Any) -> None:
        self.events.append({"event": event, "step": self.trainer.progress.step, **details})

    def write(self) -> None:
        keep_last = self.recipe.settings.keep_last
        self.folder.follow_move()
        self.number = self.folder.checkpoints.write(
            self._snapshot(), keep_last if isinstance(keep_last, int) else None
        )
        self.has_written = True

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
        self.trainer.state.load(saved.arrays)
        self.trainer.progress = Progress.at(saved.header)

    def _snapshot(self) -> Checkpoint:
        progress = self.trainer.progress
        header = Header(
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
            events=self.events,
            applied_once=self.applied_once,
        )
        return Checkpoint(header, self.trainer.state.arrays() | self.loader.arrays())
