"""What Python programs may rely on. Every process imports this, so its imports are deferred."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gantrain.errors import GantrainError, Stopped, UsageError

if TYPE_CHECKING:
    import torch

    from gantrain.inference.module import TrainedGenerator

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
    from gantrain.cluster import find_seat
    from gantrain.config import Settings
    from gantrain.launch import launch
    from gantrain.reporting.history import History
    from gantrain.runs.folder import RunFolder

    given = _checked({"data": data, **settings})
    stop = None
    with _sparing_the_caller():
        try:
            launch(given)
        except Stopped as error:
            stop = error
    if stop:
        # All is saved, so the signal may now do what it does in the caller's program.
        signal.raise_signal(stop.signal_number)
        raise GantrainError(str(stop))

    chosen = Settings(**given)
    if (seat := find_seat(chosen, os.environ)) and seat.rank:
        return None
    folder = RunFolder(chosen)
    found = folder.checkpoints.load()
    assert found.number is not None
    header = found.checkpoint.header
    return TrainingResult(
        step=header.step,
        finished=header.step >= {**header.settings, **given}["num_train_steps"],
        checkpoint=found.path,
        grid=History(folder.samples).grid_path(found.number),
    )


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    """As the command line would give them. None leaves a setting as it would be."""
    from gantrain.cli.config_file import read_config
    from gantrain.config import Settings
    from gantrain.flags import field_name, flags_of, parse_values

    named = {field_name(name, flags_of(Settings)): value for name, value in settings.items()}
    given = parse_values(Settings, {n: value for n, value in named.items() if value is not None})
    return read_config(Path(given["config"]), Settings) | given if "config" in given else given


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


def load_generator(path: Location, device: "str | torch.device" = "cpu") -> "TrainedGenerator":
    """The generator in a checkpoint, an exported .safetensors file, or a run's folder.

    Of a folder, such as `checkpoints/default`, it takes the newest checkpoint that is whole.
    """
    from gantrain.runs.checkpoints import Checkpoints

    location = Path(path).expanduser()
    if not location.is_dir():
        found = Checkpoints(location.parent).load(str(location.absolute()))
    elif Checkpoints(location).numbers():
        found = Checkpoints(location).load()
    else:
        runs = sorted({str(file.parent) for file in location.glob("*/model_*.safetensors")})
        raise UsageError(
            f"There is no checkpoint in {location}. Give a checkpoint's path, or a run's folder: "
            f"{', '.join(runs) or 'checkpoints/<name>'}."
        )

    from gantrain.inference.model import Model
    from gantrain.inference.module import TrainedGenerator

    return TrainedGenerator(Model(found)).to(device)
