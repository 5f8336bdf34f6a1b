"""The settings of a training run. Each is declared here once, with its help and its check."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gantrain import flags
from gantrain.flags import choice, flag, positive, probability, switch, whole
from gantrain.recipes import RECIPES

# A setting's kind says what becomes of it when a run is resumed.
MODEL = "Model (stored; another value is refused)"
TRAINING = "Training (stored; another value takes effect)"
MACHINE = "Machine (never stored)"
PLACE = "Place (never stored)"
ONCE = "Once (applied, then saved at once as a new checkpoint)"

SMALLEST_MICRO_BATCH = 2  # Batch statistics need more than one image.
IMAGE_SIZES = (32, 64, 128, 256, 512, 1024)
AUGMENTATION_TYPES = (
    *("color", "brightness", "saturation", "contrast", "translation", "cutout"),
    *("blit", "geometry", "recolor", "filter", "noise"),
)


def run_name(value: Any) -> str:
    name = flags.text(value)
    # The rules of the strictest file system, so that a run can be moved to any machine.
    if (
        re.search(r'[/\\:*?"<>|\x00-\x1f]|^\.|[. ]$', name)
        or len(name.encode(errors="replace")) > 200
    ):
        raise ValueError('a short folder name without / \\ : * ? " < > | or a dot at either end')
    return name


def checkpoint_choice(value: Any) -> int | str | None:
    """A checkpoint's number or its path. None, typed as -1, leaves the choice to the command."""
    typed = flags.path(value)
    if not re.fullmatch(r"-?[0-9]+", typed):
        return typed
    if int(typed) < -1:
        raise ValueError("a checkpoint's number, its path, or -1")
    return None if int(typed) == -1 else int(typed)


def device_choice(value: Any) -> str:
    name = flags.text(value).lower()
    cards = name.removeprefix("cuda:").split(",")
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+(,\d+)*)?", name) or len(set(cards)) < len(cards):
        raise ValueError("auto, cpu, mps, cuda, or different cards such as cuda:1 or cuda:0,2")
    return name


def data_sources(value: Any) -> tuple[str, ...]:
    """Paths parted by commas. A path that exists keeps the commas in it."""
    if isinstance(value, list | tuple):
        return tuple(map(flags.path, value))
    pieces = flags.text(value).split(",")
    sources = []
    while pieces:
        ends = range(len(pieces), 0, -1)
        end = next((end for end in ends if _exists(",".join(pieces[:end]))), 1)
        source, pieces = ",".join(pieces[:end]), pieces[end:]
        if source.strip():
            sources.append(flags.path(source if _exists(source) else source.strip()))
    if not sources:
        raise ValueError("one or more paths")
    return tuple(sources)


def _exists(source: str) -> bool:
    try:
        return bool(source) and Path(flags.path(source)).exists()
    except OSError:
        return False


def rendezvous_url(value: Any) -> str:
    url = flags.text(value)
    if not re.fullmatch(r"env://|tcp://.+:\d+|file://.+", url):
        raise ValueError("env://, tcp://HOST:PORT or file:///PATH")
    return url


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where a run lives."""

    name: str = flag("default", run_name, "The run's name.", PLACE)
    models_dir: str = flag("checkpoints", flags.path, "Holds each run's checkpoints.", PLACE)
    results_dir: str = flag("samples", flags.path, "Holds each run's pictures and log.", PLACE)


@dataclass(frozen=True, kw_only=True)
class Settings(Place):
    recipe: str = flag("fast", choice(*RECIPES), "fast learns soonest; or stylegan2.", MODEL)
    image_size: int = flag(128, choice(*IMAGE_SIZES), "Side in pixels: 32, 64, ... 1024.", MODEL)
    network_capacity: int = flag(
        16, whole(1, 1024), "C: the generator has 2C channels at full size.", MODEL
    )
    fmap_max: int = flag(512, whole(2, 8192), "The most channels that a layer has.", MODEL)
    transparent: bool = flag(False, switch, "Train an alpha channel too.", MODEL)
    greyscale: bool = flag(False, switch, "Train one grey channel, not three colours.", MODEL)
    backbone: str = flag(
        "none", flags.path, "The frozen network: a timm name, a weights file or none.", MODEL
    )

    data: tuple[str, ...] = flag(
        (), data_sources, "Folders, zip or tar archives, or pictures: a,b.", TRAINING
    )
    fit: str = flag(
        "crop", choice("crop", "pad", "stretch"), "To make squares: crop, pad or stretch.", TRAINING
    )
    mirror: bool = flag(False, switch, "Also train on mirror images.", TRAINING)
    dataset_aug_prob: float = flag(0.0, probability, "How often to take a random crop.", TRAINING)
    seed: int = flag(42, whole(0), "Decides every random draw.", TRAINING)
    batch_size: int = flag(
        16, whole(SMALLEST_MICRO_BATCH), "Images at a time, over all processes.", TRAINING
    )
    gradient_accumulate_every: int = flag(1, whole(1), "Batches in a step.", TRAINING)
    learning_rate: float = flag(1e-3, positive, "The generator's learning rate.", TRAINING)
    ttur_mult: float = flag(1.0, positive, "The discriminator's, as a multiple of it.", TRAINING)
    r1_gamma: float | str = flag(
        "auto",
        flags.or_word("auto", flags.not_negative),
        "stylegan2: the R1 penalty's weight. Raise it if the discriminator wins.",
        TRAINING,
    )
    aug_prob: float | str = flag(
        "auto",
        flags.or_word("auto", probability),
        "How often each augmentation fires; auto adapts it.",
        TRAINING,
    )
    aug_types: tuple[str, ...] = flag(
        (),
        flags.several(choice(*AUGMENTATION_TYPES)),
        f"Any of {', '.join(AUGMENTATION_TYPES)}; or none.",
        TRAINING,
    )
    num_train_steps: int = flag(150_000, whole(0), "The step to stop at.", TRAINING)
    save_every: int = flag(5000, whole(1), "Steps between checkpoints.", TRAINING)
    save_minutes: float = flag(10.0, positive, "The most minutes between checkpoints.", TRAINING)
    evaluate_every: int = flag(500, whole(1), "Steps between previews.", TRAINING)
    log_every: int = flag(50, whole(1), "Steps between rows of the log.", TRAINING)
    keep_last: int | str = flag(
        "all", flags.or_word("all", whole(1)), "How many checkpoints to keep.", TRAINING
    )

    device: str = flag("auto", device_choice, "cpu, mps, cuda, cuda:1 or cuda:0,2.", MACHINE)
    precision: str = flag(
        "auto", choice("auto", "fp32", "bf16", "fp16"), "fp32, bf16 or fp16.", MACHINE
    )
    compile: bool = flag(False, switch, "Use torch.compile: slow to start.", MACHINE)
    deterministic: bool = flag(False, switch, "Exact resume on CUDA too; slower.", MACHINE)
    max_minutes: float | None = flag(None, positive, "Save and stop after this long.", MACHINE)
    num_workers: int | None = flag(
        None, whole(0, 1024), "Processes that decode pictures. Default: one a core.", MACHINE
    )
    cache_gb: float = flag(20.0, flags.not_negative, "Disk for decoded pictures.", MACHINE)
    multi_gpus: bool = flag(False, switch, "Start one process for each GPU.", MACHINE)
    world_size: int | None = flag(None, whole(1), "How many processes train.", MACHINE)
    rank: int | None = flag(None, whole(0), "Join as this process, counted from 0.", MACHINE)
    dist_url: str | None = flag(
        None, rendezvous_url, "Where processes meet: env://, tcp:// or file://.", MACHINE
    )
    dist_backend: str | None = flag(
        None, choice("nccl", "gloo"), "Default: nccl on CUDA, else gloo.", MACHINE
    )
    dist_timeout: float = flag(600.0, positive, "Seconds to wait for another process.", MACHINE)

    cache_dir: str | None = flag(
        None, flags.path, "Holds decoded pictures. Default: your user's cache folder.", PLACE
    )
    config: str | None = flag(None, flags.path, "A JSON or TOML file of these settings.", PLACE)

    new: bool = flag(False, switch, "Start over; the old run is kept under another name.", ONCE)
    load_from: int | str | None = flag(
        None, checkpoint_choice, "Continue from this checkpoint: a number or a path.", ONCE
    )
    disc_load_from: int | str | None = flag(
        None, checkpoint_choice, "Swap in this checkpoint's discriminator.", ONCE
    )

    @property
    def channels(self) -> int:
        return (1 if self.greyscale else 3) + self.transparent

    @property
    def images_per_step(self) -> int:
        return self.batch_size * self.gradient_accumulate_every

    def of_kind(self, *kinds: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names_of_kind(*kinds)}


def names_of_kind(*kinds: str) -> list[str]:
    return [name for name, declared in flags.flags_of(Settings).items() if declared.kind in kinds]
