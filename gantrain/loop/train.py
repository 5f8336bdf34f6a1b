"""`gantrain.train`. Every process imports this, so torch is imported late."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gantrain.errors import GantrainError, Stopped

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class TrainingResult:
    """Where a run stands. A notebook shows it as its grid."""

    step: int
    finished: bool  # False if it stopped early, as at `max_minutes`
    checkpoint: Path
    grid: Path

    def _repr_png_(self) -> bytes | None:
        return self.grid.read_bytes() if self.grid.is_file() else None


def train(
    data: Location | Sequence[Location] | None = None, **settings: Any
) -> TrainingResult | None:
    """Train as `gantrain --data ...` does, with each flag as a keyword: `image_size=64`.

    The same call again continues the run. Ctrl-C, or a notebook's stop button, saves the run and
    then raises KeyboardInterrupt. A wrong setting raises UsageError, and any other expected
    failure GantrainError. Under a launcher, every rank but 0 gets None.
    """
    from gantrain.config.flags import select
    from gantrain.config.invocation import Invocation
    from gantrain.loop.launch import launch
    from gantrain.runs.folder import RunFolder
    from gantrain.runs.history import History
    from gantrain.runtime.cluster import find_rank

    overrides = _checked({"data": data, **settings})
    stop = None
    with _sparing_the_caller():
        try:
            launch(overrides)
        except Stopped as error:
            stop = error
    if stop:
        # All is saved, so the signal may now do what it does in the caller's program.
        signal.raise_signal(stop.signal_number)
        raise GantrainError(str(stop))

    chosen = select(Invocation, overrides)
    if (rank_info := find_rank(chosen, os.environ)) and rank_info.rank:
        return None
    folder = RunFolder(chosen)
    found = folder.checkpoints.load()
    assert found.number is not None
    header = found.checkpoint.header
    return TrainingResult(
        step=header.step,
        finished=header.step >= {**header.settings, **overrides}["num_train_steps"],
        checkpoint=found.path,
        grid=History(folder.samples).grid_path(found.number),
    )


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    """As the command line would give them. None leaves a setting as it would be."""
    from gantrain.config.file import read_config
    from gantrain.config.flags import field_name, parse_values
    from gantrain.recipes.registry import training_flags

    declared = training_flags(settings.get("recipe"))
    named = {field_name(name, declared): value for name, value in settings.items()}
    overrides = parse_values(
        declared, {n: value for n, value in named.items() if value is not None}
    )
    return (
        read_config(Path(overrides["config"]), declared) | overrides
        if "config" in overrides
        else overrides
    )


@contextmanager
def _sparing_the_caller() -> Iterator[None]:
    """Training reseeds torch and sets its switches, which belong to the program that calls us."""
    import torch

    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark = torch.backends.cudnn.benchmark
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad():
            yield
    finally:
        torch.backends.cudnn.benchmark = benchmark
        if torch.are_deterministic_algorithms_enabled() != deterministic:
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
