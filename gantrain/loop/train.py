"""`gantrain.train`."""

import os
import signal
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from gantrain.errors import GantrainError, Stopped, UsageError
from gantrain.loop.callbacks.base import Callback
from gantrain.loop.launch import launch
from gantrain.loop.request import TrainRequest
from gantrain.recipes.base import Recipe
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.cluster import find_rank

Location = str | os.PathLike[str]


class Dataset(Protocol):
    """Its items are PIL images, arrays, (image, label) pairs, or dicts with those two keys."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


@dataclass(frozen=True)
class TrainingResult:
    """Where a run stands. A notebook shows it as its grid of samples."""

    step: int
    finished: bool  # False if it stopped early, as at `max_minutes`
    checkpoint: Path
    grid: Path
    best: Path | None = None  # the checkpoint with the lowest fd; None without scores
    # Both cover the entire run, including the steps before a resume.
    history: list[dict[str, float]] = field(default_factory=list, repr=False, hash=False)
    scores: list[dict[str, Any]] = field(default_factory=list, repr=False, hash=False)

    def _repr_png_(self) -> bytes | None:
        return self.grid.read_bytes() if self.grid.is_file() else None


def train(
    data: Location | Sequence[Location] | Dataset | None = None,
    *,
    recipe: str | type[Recipe] | None = None,
    callbacks: Iterable[Callback] = (),
    **settings: Any,
) -> TrainingResult | None:
    """Train as `gantrain --data ...` does, with each flag as a keyword: `image_size=64`.

    `data` is one or more paths, a uint8 array [N, H, W, C], or a data set. The same call again
    continues the run. Under a launcher, every rank but 0 gets None.

    Ctrl-C, or a notebook's stop button, saves the run and then raises KeyboardInterrupt. An
    exception in a callback also saves it first. A wrong setting raises UsageError, and any other
    expected failure GantrainError.

    Training on the CPU under glibc raises malloc's mmap and trim thresholds for the rest of the
    process, so that freed memory is reused. To opt out, set MALLOC_TRIM_THRESHOLD_ or
    MALLOC_MMAP_THRESHOLD_ yourself.
    """
    request = TrainRequest.parse(data=data, recipe=recipe, **settings)
    try:
        launch(replace(request, callbacks=_checked(callbacks)))
    except Stopped as stop:
        signal_number = stop.signal_number
    else:
        return _result(request)
    # Everything is saved, so the signal may now do what it does in the caller's program.
    signal.raise_signal(signal_number)
    raise GantrainError(str(Stopped(signal_number)))


def _checked(callbacks: Iterable[Callback]) -> tuple[Callback, ...]:
    checked = tuple(callbacks) if isinstance(callbacks, Iterable) else (callbacks,)
    for callback in checked:
        if not isinstance(callback, Callback):
            raise UsageError(
                f"`callbacks` must hold instances of gantrain.Callback, not {callback!r}."
            )
        for name in dir(callback):
            is_hook = name.startswith("on_") and callable(getattr(type(callback), name, None))
            if is_hook and not hasattr(Callback, name):
                hooks = ", ".join(hook for hook in vars(Callback) if hook.startswith("on_"))
                raise UsageError(
                    f"{type(callback).__name__}.{name} is not one of the hooks: {hooks}."
                )
    return checked


def _result(request: TrainRequest) -> TrainingResult | None:
    invocation = request.invocation
    if (rank_info := find_rank(invocation, os.environ)) and rank_info.rank:
        return None
    folder = RunFolder(invocation)
    checkpoints = folder.checkpoints
    with console.muted():  # Any damaged checkpoint has been named already.
        last = checkpoints.load()
    assert last.number is not None
    header = last.checkpoint.header
    return TrainingResult(
        step=header.step,
        finished=header.step >= {**header.settings, **request.given}["num_train_steps"],
        checkpoint=last.path,
        grid=folder.history.grid_path(last.number),
        best=next(map(checkpoints.path, checkpoints.ranking()), None),
        history=folder.history.rows(),
        scores=checkpoints.score_rows(last.number),
    )
