"""The callbacks of a run, in the order in which they are called."""

from collections.abc import Sequence

from gantrain.config.settings import Settings
from gantrain.errors import UsageError, setting
from gantrain.loop.callbacks.base import Callback
from gantrain.loop.callbacks.disk import DiskSpace
from gantrain.loop.callbacks.forecast import Forecast
from gantrain.loop.callbacks.log import LastRow, Log
from gantrain.loop.callbacks.previews import Previews
from gantrain.loop.callbacks.report import Report
from gantrain.loop.callbacks.saving import PeriodicSave, WriteInBackground
from gantrain.loop.callbacks.scoring import Scorer
from gantrain.loop.callbacks.status import Status
from gantrain.loop.callbacks.stopping import Patience, TargetScore, TimeLimit
from gantrain.loop.callbacks.tensorboard import TensorBoard
from gantrain.reporting.tensorboard import tensorboard_folder


def with_builtin_callbacks(settings: Settings, own: Sequence[Callback]) -> list[Callback]:
    """`own` are the user's. Raises UsageError for settings that cannot be honoured."""
    log = Log()
    callbacks = [Status(), PeriodicSave(), log, Report(), Previews(), DiskSpace(), Forecast()]
    if not _overridden(own, "on_log", "on_preview", "on_checkpoint"):
        callbacks.append(WriteInBackground())
    if folder := tensorboard_folder(settings):
        callbacks.append(TensorBoard(folder))

    stoppers: list[Callback] = []
    if settings.patience is not None:
        stoppers.append(Patience(settings.patience))
    if settings.target_fd is not None:
        stoppers.append(TargetScore(settings.target_fd))
    if stoppers and settings.extractor == "none":
        stopper = setting("patience" if settings.patience else "target_fd")
        raise UsageError(
            f"{stopper} needs scores, which {setting('extractor', 'none')} turns off. Drop one."
        )

    scorer = Scorer(every_checkpoint=_overridden([*stoppers, *own], "on_score"))
    # The scorer is late, so the others have started before its first score. As on_end is called
    # in reverse, they also get the last row and the final score before they end.
    return [*callbacks, TimeLimit(), *stoppers, *own, scorer, LastRow(log)]


def _overridden(callbacks: Sequence[Callback], *hooks: str) -> bool:
    return any(
        getattr(getattr(callback, hook), "__func__", None) is not getattr(Callback, hook)
        for callback in callbacks
        for hook in hooks
    )
