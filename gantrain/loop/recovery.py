"""Going on after a step has failed: with NaNs on every try, or for lack of memory."""

from gantrain.errors import GantrainError, NanException, OutOfMemory, setting
from gantrain.loop.active_run import Run
from gantrain.runtime import console

MAX_ROLLBACKS = 3
_STEPS_TO_RECOVER = 100  # After this many steps past the last NaN, the count starts again.


class Recovery:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._rollbacks = 0
        self._last_failed_step = 0

    def roll_back(self, failure: NanException) -> None:
        """Return all ranks to the last checkpoint."""
        run, group = self._run, self._run.trainer.group
        if run.step > self._last_failed_step + _STEPS_TO_RECOVER:
            self._rollbacks = 0
        self._last_failed_step = max(self._last_failed_step, run.step)
        if self._rollbacks == MAX_ROLLBACKS:
            raise GantrainError(
                f"Training diverges: {failure.message}, even after {MAX_ROLLBACKS} rollbacks. "
                "The checkpoints are intact.\n"
                f"Lower {setting('learning_rate')} (now {run.settings.learning_rate:g}), "
                f"pass {setting('precision', 'fp32')}, or go further back with "
                f"{setting('load_from')}."
            )
        self._rollbacks += 1
        with group.synchronized("the rollback"):
            if group.is_main:
                run.flush()
                run.checkpointer.roll_back(str(failure))
                console.warn(
                    f"Rolled back to {run.checkpoint}, at step {run.step:,} "
                    f"({self._rollbacks} of {MAX_ROLLBACKS})."
                )
                run.notify("on_rollback")
        run.checkpointer.broadcast()

    def split_batch(self, failure: OutOfMemory) -> None:
        """Accumulate the same batch from smaller micro-batches."""
        trainer = self._run.trainer
        if not trainer.split_micro_batches():
            raise failure
        size = trainer.micro_batch_size
        console.warn(f"Out of memory. Going on with the same batch, {size} images at a time.")
        self._run.checkpointer.add_event("split the batch", micro_batch_size=size)
