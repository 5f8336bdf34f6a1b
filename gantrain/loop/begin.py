"""The first writes of an invocation: making the run's folders match where it starts."""

from functools import partial
from typing import Any

from gantrain.config.flags import Overrides, flag_name
from gantrain.config.resolve import changes
from gantrain.loop import restart
from gantrain.loop.caller import Caller
from gantrain.loop.checkpointer import Checkpointer
from gantrain.loop.origin import Origin
from gantrain.runtime import console


def begin_run(
    checkpointer: Checkpointer, origin: Origin, overrides: Overrides, caller: Caller
) -> bool:
    """On rank 0, once the trainer has its weights. Returns whether the run is a new one."""
    folder, history = checkpointer.folder, checkpointer.folder.history
    _announce(checkpointer, origin)
    is_new = not origin.parent or origin.newest is None
    if is_new and (old_name := folder.clear()):
        if origin.newest is None:
            console.info(f"Files of an earlier run are kept under the name {old_name!r}.")
        else:
            folders = {n: overrides[n] for n in ("models_dir", "results_dir") if n in overrides}
            command = caller.how_to_resume(folders, name=old_name)
            console.info(f"The old run is kept as {old_name!r}. To go on with it: {command}")
    folder.mark()

    _record_events(checkpointer, origin)
    if origin.once:
        restart.mark_unfinished(folder, origin.applied_once)
    elif not origin.skipped:
        restart.clear_unfinished(folder)

    # The log and previews are of the newest checkpoint's branch, unless a branch switch was
    # interrupted.
    logged_branch = None if is_new else history.branch_being_left()
    logged_branch = origin.newest if logged_branch is None else logged_branch
    step = checkpointer.trainer.progress.step
    if not is_new and logged_branch is not None and logged_branch != checkpointer.number:
        step = folder.checkpoints.last_shared_step(checkpointer.number, logged_branch)
        history.begin_leaving(logged_branch)
    # Saved before the history changes, because until then a kill leaves the run as it was.
    if origin.once or not origin.resumed:
        checkpointer.write()
    history.set_aside_after(step, logged_branch)
    history.restore(partial(folder.checkpoints.last_shared_step, checkpointer.number))

    if origin.once and not is_new:
        console.info(f"To undo this: {caller.how_to_resume(overrides, load_from=origin.newest)}")
    return is_new


def _announce(checkpointer: Checkpointer, origin: Origin) -> None:
    trainer, settings = checkpointer.trainer, checkpointer.recipe.settings
    if origin.skipped:
        who = "This command was interrupted, and" if origin.needs_same_data else "This job"
        console.info(
            f"{who} has already applied {_as_typed(origin.skipped)}, so the run just continues."
        )
    if origin.resumed:
        step = trainer.progress.step
        console.info(f"Resuming from {origin.resumed.path}, at step {step:,}.")
        if origin.once or step < settings.num_train_steps:  # Otherwise nothing will be saved.
            for change in changes(settings, origin.previous_settings):
                console.info(change)
        if trainer.progress.micro_batch_limit:
            console.info(
                f"Memory ran out earlier, so {trainer.micro_batch_size} images are processed at a "
                "time. Another --batch-size lifts that limit."
            )
    if origin.donor:
        console.info(f"Swapped in the discriminator of {origin.donor.path}.")


def _as_typed(flags: dict[str, Any]) -> str:
    return " ".join(
        flag_name(name) if value is True else f"{flag_name(name)} {value}"
        for name, value in flags.items()
    )


def _record_events(checkpointer: Checkpointer, origin: Origin) -> None:
    checkpointer.applied_once = origin.applied_once
    if origin.parent:
        checkpointer.number = origin.parent.number
        checkpointer.events += origin.parent.checkpoint.header.events
        checkpointer.add_event("went back" if "load_from" in origin.once else "resumed")
    if origin.pretrained:
        source = str(origin.pretrained.path.absolute())
        checkpointer.add_event("took its first weights", source=source)
    if origin.donor:
        donor = origin.donor.number if origin.parent else None  # After --new, it is the old run's.
        source = str(origin.donor.path)
        checkpointer.add_event("swapped the discriminator", source=source, donor=donor)
