"""The settings of one invocation, which need no checkpoint or recipe to be resolved."""

from dataclasses import dataclass

from pydantic import PositiveFloat

from gantrain.config import flags
from gantrain.config.flags import MACHINE, ONCE, PLACE, flag
from gantrain.config.location import RunLocation, checkpoint_choice, folder_path
from gantrain.config.machine import MachineSettings
from gantrain.errors import UsageError, setting


@dataclass(frozen=True, kw_only=True)
class Invocation(MachineSettings, RunLocation):
    max_minutes: PositiveFloat | None = flag(
        None, help="Save and stop after this long.", kind=MACHINE, instead_of=("minutes",)
    )
    clear_fid_cache: bool = flag(False, help="Recompute the real pictures' features.", kind=MACHINE)

    tensorboard_dir: str | None = flag(None, folder_path, "Log to TensorBoard, here.", PLACE)
    log: bool = flag(False, help="Log to TensorBoard, beside the run's pictures.", kind=PLACE)
    config: str | None = flag(None, flags.path, "A JSON or TOML file of these settings.", PLACE)

    new: bool = flag(False, help="Start over; the old run is kept under another name.", kind=ONCE)
    load_from: int | str | None = flag(
        None, checkpoint_choice, "Continue from this checkpoint: a number, a path or best.", ONCE
    )
    disc_load_from: int | str | None = flag(
        None, checkpoint_choice, "Swap in this checkpoint's discriminator.", ONCE
    )
    init_from: str | None = flag(
        None,
        flags.path,
        "Start a new run from this run or file; none for random weights.",
        ONCE,
        is_path=bool,
    )

    def __post_init__(self) -> None:
        starts = (
            "new" if self.new else "init_from" if self.init_from not in (None, "none") else None
        )
        if starts and self.load_from is not None:
            raise UsageError(
                f"{setting(starts)} starts a run, and {setting('load_from')} continues one. "
                "Pass one of them."
            )
