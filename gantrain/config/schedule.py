"""When a run saves, previews, scores, logs and stops."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from gantrain.config import flags
from gantrain.config.flags import flag
from gantrain.config.location import names_a_file


@dataclass(frozen=True, kw_only=True)
class ScheduleSettings:
    num_train_steps: NonNegativeInt = flag(
        150_000, help="The step to stop at.", of_run=True, instead_of=("steps", "epochs", "kimg")
    )
    patience: PositiveInt | None = flag(
        None, help="Stop after this many scores with no new best.", of_run=True
    )
    target_fd: PositiveFloat | None = flag(
        None, help="Stop once a checkpoint's fd is this low.", of_run=True
    )
    save_every: PositiveInt = flag(5000, help="Steps between checkpoints.", of_run=True)
    save_minutes: PositiveFloat = flag(10.0, help="Save at least this often.", of_run=True)
    evaluate_every: PositiveInt = flag(500, help="Steps between previews.", of_run=True)
    num_image_tiles: Annotated[int, Field(ge=1, le=32)] | None = flag(
        None, help="The side of a preview's grid. Default: 8, or 4 above 256 px."
    )
    trunc_psi: float = flag(1.0, help="The previews' truncation.")
    extractor: str = flag(
        "dinov2",
        flags.path,
        "Scores the run: dinov2, inception, a weights file or none.",
        of_run=True,
        is_path=names_a_file,
    )
    calculate_fid_every: PositiveInt | None = flag(
        None, help="Steps between full scores. Default: only quick ones.", of_run=True
    )
    calculate_fid_num_images: Annotated[int, Field(ge=2)] = flag(
        12_800, help="Samples in a full score.", of_run=True
    )
    log_every: PositiveInt = flag(50, help="Steps between rows of the log.", of_run=True)
    keep_last: PositiveInt | Literal["all"] = flag(
        "all", help="How many checkpoints to keep.", of_run=True
    )
