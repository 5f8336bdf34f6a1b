"""The settings of one invocation, which need no checkpoint or recipe to be resolved."""

from dataclasses import dataclass

from gantrain.config import flags
from gantrain.config.flags import MACHINE, ONCE, PLACE, flag, positive, switch
from gantrain.config.location import RunLocation, checkpoint_choice, folder_path
from gantrain.config.machine import MachineSettings


@dataclass(frozen=True, kw_only=True)
class Invocation(MachineSettings, RunLocation):
    max_minutes: float | None = flag(None, positive, "Save and stop after this long.", MACHINE)
    clear_fid_cache: bool = flag(False, switch, "Recompute the real pictures' features.", MACHINE)

    tensorboard_dir: str | None = flag(None, folder_path, "Log to TensorBoard, here.", PLACE)
    log: bool = flag(False, switch, "Log to TensorBoard, beside the run's pictures.", PLACE)
    config: str | None = flag(None, flags.path, "A JSON or TOML file of these settings.", PLACE)

    new: bool = flag(False, switch, "Start over; the old run is kept under another name.", ONCE)
    load_from: int | str | None = flag(
        None, checkpoint_choice, "Continue from this checkpoint: a number, a path or best.", ONCE
    )
    disc_load_from: int | str | None = flag(
        None, checkpoint_choice, "Swap in this checkpoint's discriminator.", ONCE
    )
    init_from: str | None = flag(
        None, flags.path, "Start a new run from this run or file; none for random weights.", ONCE
    )
