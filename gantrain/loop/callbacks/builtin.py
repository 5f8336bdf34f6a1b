"""The callbacks of a run, in the order in which they are called."""

from collections.abc import Sequence

from gantrain.config.settings import Settings
from gantrain.errors import UsageError, setting
from gantrain.loop.callbacks.base import Callback
from gantrain.loop.callbacks.forecast import Forecast
from gantrain.loop.callbacks.log import Log
from gantrain.loop.callbacks.previews import Previews
from gantrain.loop.callbacks.report import Report
from gantrain.loop.callbacks.saving import PeriodicSave
from gantrain.loop.callbacks.scoring import Scorer
from gantrain.loop.callbacks.status import Status
from gantrain.loop.callbacks.stopping import Patience, TargetScore, TimeLimit
from gantrain.loop.callbacks.tensorboard import TensorBoard
from gantrain.reporting.tensorboard import tensorboard_folder


def with_builtin_callbacks(settings: Settings, own: Sequence[Callback]) -> list[Callback]:
    """`own` are the user's. Raises UsageError for settings that cannot be honoured."""
    callbacks = [Status(), PeriodicSave(), Log(), Report(), Previews(), Forecast()]
    if folder := tensorboard_folder(settings):
        callbacks.append(TensorBoard(folder))
    if settings.max_minutes is not None:
        callbacks.append(TimeLimit())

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

    needs_scores = any(type(c).on_score is not Callback.on_score for c in (*stoppers, *own))
    # The scorer is last, so the others have started before its first score. As on_end is called
    # in reverse, they also get the final score before they end.
    return [*callbacks, *stoppers, *own, Scorer(every_checkpoint=needs_scores)]
