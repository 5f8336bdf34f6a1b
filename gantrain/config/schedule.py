"""When a run saves, previews, scores, logs and stops."""

from dataclasses import dataclass

from gantrain.config import flags
from gantrain.config.flags import TRAINING, flag, integer, positive


@dataclass(frozen=True, kw_only=True)
class ScheduleSettings:
    num_train_steps: int = flag(150_000, integer(0), "The step to stop at.", TRAINING)
    patience: int | None = flag(
        None, flags.or_none(integer(1)), "Stop after this many scores with no new best.", TRAINING
    )
    target_fd: float | None = flag(
        None, flags.or_none(positive), "Stop once a checkpoint's fd is this low.", TRAINING
    )
    save_every: int = flag(5000, integer(1), "Steps between checkpoints.", TRAINING)
    save_minutes: float = flag(10.0, positive, "Save at least this often.", TRAINING)
    evaluate_every: int = flag(500, integer(1), "Steps between previews.", TRAINING)
    num_image_tiles: int | None = flag(
        None,
        integer(1, 32),
        "The side of a preview's grid. Default: 8, or 4 above 256 px.",
        TRAINING,
    )
    trunc_psi: float = flag(1.0, flags.number("a number"), "The previews' truncation.", TRAINING)
    extractor: str = flag(
        "dinov2", flags.path, "Scores the run: dinov2, inception, a weights file or none.", TRAINING
    )
    calculate_fid_every: int | None = flag(
        None,
        flags.or_none(integer(1)),
        "Steps between full scores. Default: only quick ones.",
        TRAINING,
    )
    calculate_fid_num_images: int = flag(12_800, integer(2), "Samples in a full score.", TRAINING)
    log_every: int = flag(50, integer(1), "Steps between rows of the log.", TRAINING)
    keep_last: int | str = flag(
        "all", flags.or_word("all", integer(1)), "How many checkpoints to keep.", TRAINING
    )
