"""Carrying out a start plan: from a request to a run that is ready for its first step."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from gantrain.config.data import AUTO
from gantrain.config.guides import MASK
from gantrain.config.settings import Settings
from gantrain.data.labels.classes import DIGESTS
from gantrain.data.loader import Loader, open_loader
from gantrain.errors import (
    GantrainError,
    UsageError,
    setting,
)
from gantrain.loop import ranks, restart, weights
from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.builtin import with_builtin_callbacks
from gantrain.loop.checkpointer import Checkpointer
from gantrain.loop.plan import StartPlan
from gantrain.loop.request import TrainRequest
from gantrain.recipes.registry import RECIPES
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.distributed import ProcessGroup
from gantrain.runtime.precision import choose_precision


@contextmanager
def start_run(request: TrainRequest, group: ProcessGroup) -> Iterator[Run]:
    """On every rank. No file of the run is moved or written until everything has been checked."""
    precision = choose_precision(request.invocation.precision, group.device)
    ranks.require_same_command(group, request, precision)
    folder = RunFolder(request.invocation)

    with ExitStack() as stack:
        with group.synchronized("rank 0 to lock the run"):
            if group.is_main:
                stack.enter_context(folder.claimed())

        plan = ranks.agree_on_plan(request, folder, group)
        settings, loader = _open_data(plan, group, stack)
        if plan.needs_same_data and _data_has_changed(plan, loader):  # It is no restart after all.
            plan = ranks.agree_on_plan(request, folder, group, may_continue=False)
            settings, loader = _open_data(plan, group, stack)
        loader.announce(is_new_run=not plan.resumed)

        with ranks.first_on_each_machine(group, "the backbone"):
            recipe = weights.build_recipe(plan, settings, loader)
            recipe.prepare()
        ranks.require_same_model(group, recipe, loader.classes)
        trainer = recipe.trainer(group, precision)
        checkpointer = Checkpointer(folder, recipe, trainer, loader)

        callbacks = []
        with group.synchronized("rank 0 to prepare the first step"):
            if group.is_main:
                callbacks = with_builtin_callbacks(settings, request.callbacks)
                _check_data(plan, loader)
                weights.load_weights(plan, checkpointer)
                for note in plan.notes:
                    console.info(note)
                if trainer.progress.micro_batch_limit:
                    console.info(
                        f"Memory ran out earlier, so {trainer.micro_batch_size} images are "
                        f"processed at a time. Another {setting('batch_size')} lifts that limit."
                    )
                _move_old_run(plan, request, folder)
                _save_start(plan, checkpointer)
                if plan.once and not plan.is_new:
                    console.info(f"To undo this: {request.how_to_resume(load_from=plan.newest)}")
        checkpointer.broadcast()
        run = Run(checkpointer, callbacks, is_new=group.is_main and plan.is_new)
        del plan  # Frees the checkpoints that it holds.

        try:
            yield run
        finally:
            if group.is_main and _is_over(run):
                restart.mark_finished(run.folder)


def _open_data(plan: StartPlan, group: ProcessGroup, stack: ExitStack) -> tuple[Settings, Loader]:
    """The loader, and the settings with the values that were chosen from the data."""
    settings = plan.settings
    if settings.guides and settings.guide_kind == AUTO and plan.recipe not in RECIPES.values():
        settings = replace(settings, guide_kind=MASK)  # A user's networks count on one channel.
    with ranks.first_on_each_machine(group, "the data"):
        had_classes = plan.pretrained and plan.pretrained.checkpoint.header.settings.get(
            "conditional"
        )
        if had_classes and settings.conditional:
            with open_loader(replace(settings, conditional=False, guides=None)) as loader:
                settings = replace(settings, conditional=len(loader.classes) > 1)
        classes = plan.resumed.checkpoint.header.classes if plan.resumed else ()
        loader = stack.enter_context(open_loader(settings, classes))
    ranks.require_same_data(group, loader)
    return replace(settings, **loader.resolved), loader


def _data_has_changed(plan: StartPlan, loader: Loader) -> bool:
    source = plan.resumed or plan.pretrained
    return bool(source and source.checkpoint.header.data_fingerprint != loader.catalog.fingerprint)


def _check_data(plan: StartPlan, loader: Loader) -> None:
    """Announce added and removed pictures, and refuse data that is mostly different."""
    if not plan.resumed or not _data_has_changed(plan, loader):
        return
    old, new = plan.resumed.checkpoint.arrays[DIGESTS], loader.catalog.digests
    before, now = np.unique(old), np.unique(new)
    kept = len(np.intersect1d(before, now, assume_unique=True))
    smaller, larger = sorted([len(before), len(now)])
    is_mostly_other = kept < len(before) and (kept < smaller / 2 or kept < larger / 10)
    if is_mostly_other and "load_from" not in plan.once:
        raise UsageError(
            f"The run {plan.settings.name!r} had other data: of its "
            f"{console.pluralize(len(before), 'picture')}, {kept:,} are among these {len(now):,}. "
            "Pass one of:\n"
            f"  {setting('name', 'OTHER')} to train these under a name of their own;\n"
            f"  {setting('new', True)} to start over, keeping the old run under another name;\n"
            f"  {setting('load_from', plan.resumed.number)} to train the old model on these."
        )
    duplicates = (len(new) - len(now)) - (len(old) - len(before))
    added = console.pluralize(len(now) - kept + max(0, duplicates), "picture")
    removed = len(before) - kept + max(0, -duplicates)
    console.info(f"The data has changed: {added} added, {removed:,} removed.")


def _move_old_run(plan: StartPlan, request: TrainRequest, folder: RunFolder) -> None:
    """Write down what a restart must know, and only then move the old run away."""
    if plan.once:
        restart.mark_unfinished(folder, plan.applied_once)
    elif not request.once:
        restart.mark_finished(folder)
    if plan.moves:
        restart.record_moves(folder, request, plan.moves)
    if plan.old_name:
        folder.clear(plan.old_name)
        if plan.newest is None:
            console.info(f"Files of an earlier run are kept under the name {plan.old_name!r}.")
        else:
            resume = request.only("models_dir", "results_dir").how_to_resume(name=plan.old_name)
            console.info(f"The old run is kept as {plan.old_name!r}. To go on with it: {resume}")
    folder.mark()


def _save_start(plan: StartPlan, checkpointer: Checkpointer) -> None:
    """Save what the start has changed, and bring the log and previews to the run's branch."""
    checkpointer.applied_once = dict(plan.applied_once)
    if plan.parent:
        checkpointer.number = plan.parent.number
        checkpointer.events += plan.parent.checkpoint.header.events
        checkpointer.add_event("went back" if "load_from" in plan.once else "resumed")
    if plan.pretrained:
        source = plan.moves.get("init_from", plan.pretrained.path).absolute()
        checkpointer.add_event("took its first weights", source=str(source))
    if plan.donor:
        source = plan.moves.get("disc_load_from", plan.donor.path)
        number = plan.donor.number if plan.parent else None  # After --new, it is the old run's.
        checkpointer.add_event("swapped the discriminator", source=str(source), donor=number)

    if not plan.is_new:
        checkpointer.make_room()

    # The history is that of the newest checkpoint, unless a switch of branches was interrupted.
    folder, history = checkpointer.folder, checkpointer.folder.history
    logged = None if plan.is_new else history.branch_being_left()
    logged = plan.newest if logged is None else logged
    step = checkpointer.trainer.progress.step
    if not plan.is_new and logged is not None and logged != checkpointer.number:
        step = folder.checkpoints.last_shared_step(checkpointer.number, logged)
        history.begin_leaving(logged)
    # Saved before the history changes, because until then a kill leaves the run as it was.
    if plan.once or not plan.resumed:
        checkpointer.write()
    restart.forget_moves(folder)
    history.set_aside_after(step, logged)
    history.restore(partial(folder.checkpoints.last_shared_step, checkpointer.number))


def _is_over(run: Run) -> bool:
    """Whether the same command is now a new one, which applies its once-only flags again."""
    # After a scheduler's signal, or an error that says to try again, it continues.
    was_interrupted = run.signal_number or isinstance(run.error, GantrainError)
    never_twice = run.checkpointer.applied_once.get("never_twice")
    return run.signal_number == signal.SIGINT or not (was_interrupted or never_twice)
