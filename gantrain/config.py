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
    *("lightcolor", "lightbrightness", "lightsaturation", "lightcontrast"),
    *("offset", "offset_h", "offset_v", "blit", "geometry", "recolor", "filter", "noise"),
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
    """A checkpoint's number, its path or "best". None, typed as -1, lets the command choose."""
    typed = flags.path(value)
    if not re.fullmatch(r"-?[0-9]+", typed):
        return "best" if typed.lower() == "best" else typed
    if int(typed) < -1:
        raise ValueError("a checkpoint's number, its path, best or -1")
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


def layer_numbers(value: Any) -> tuple[int, ...]:
    return tuple(sorted(set(flags.several(whole(1, 9))(value))))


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
    conditional: bool = flag(False, switch, "Learn classes: subfolders or dataset.json.", MODEL)
    attn_layers: tuple[int, ...] = flag(
        (), layer_numbers, "stylegan2: blocks with attention, 1 being the largest.", MODEL
    )
    fq_layers: tuple[int, ...] = flag(
        (), layer_numbers, "stylegan2: the discriminator's blocks to quantise after.", MODEL
    )
    fq_dict_size: int = flag(256, whole(2, 65536), "stylegan2: entries of a codebook.", MODEL)
    no_const: bool = flag(False, switch, "stylegan2: start from the style, not a constant.", MODEL)
    lr_mlp: float = flag(0.01, positive, "stylegan2: the mapping's share of the rate.", MODEL)
    cl_reg: bool = flag(False, switch, "stylegan2: contrastive regularisation.", MODEL)

    data: tuple[str, ...] = flag(
        (), data_sources, "Folders, zip or tar archives, or pictures: a,b.", TRAINING
    )
    attn_data: str | None = flag(
        None, flags.path, "Grey maps, named as the pictures, that guide both networks.", TRAINING
    )
    fit: str = flag(
        "crop", choice("crop", "pad", "stretch"), "To make squares: crop, pad or stretch.", TRAINING
    )
    mirror: bool = flag(False, switch, "Also train on mirror images.", TRAINING)
    dataset_aug_prob: float = flag(0.0, probability, "How often to take a random crop.", TRAINING)
    seed: int = flag(42, whole(0), "Decides every random draw.", TRAINING)
    batch_size: int = flag(16, whole(1), "Images at a time, over all processes.", TRAINING)
    gradient_accumulate_every: int = flag(1, whole(1), "Batches in a step.", TRAINING)
    learning_rate: float = flag(1e-3, positive, "The generator's learning rate.", TRAINING)
    ttur_mult: float = flag(1.0, positive, "The discriminator's, as a multiple of it.", TRAINING)
    r1_gamma: float | str = flag(
        "auto",
        flags.or_word("auto", flags.not_negative),
        "stylegan2: the R1 penalty's weight. Raise it if the discriminator wins.",
        TRAINING,
    )
    no_pl_reg: bool = flag(False, switch, "stylegan2: no path length penalty.", TRAINING)
    mixed_prob: float = flag(0.9, probability, "stylegan2: how often styles are mixed.", TRAINING)
    rel_disc_loss: bool = flag(False, switch, "Judge each side against the other's mean.", TRAINING)
    dual_contrast_loss: bool = flag(False, switch, "Use the dual contrastive loss.", TRAINING)
    top_k_training: bool = flag(False, switch, "Learn only from the best fakes.", TRAINING)
    generator_top_k_gamma: float = flag(
        0.99, probability, "Top-k: the share kept shrinks by this factor an epoch.", TRAINING
    )
    generator_top_k_frac: float = flag(
        0.5,
        flags.number("a number above 0, up to 1", lambda value: 0 < value <= 1),
        "Top-k: the least share kept.",
        TRAINING,
    )
    freeze_d: int = flag(0, whole(0), "Freeze the discriminator's first layers.", TRAINING)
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
    num_image_tiles: int | None = flag(
        None, whole(1, 32), "The side of a preview's grid. Default: 8, or 4 above 256 px.", TRAINING
    )
    trunc_psi: float = flag(1.0, flags.number("a number"), "The previews' truncation.", TRAINING)
    extractor: str = flag(
        "dinov2", flags.path, "Scores the run: dinov2, inception, a weights file or none.", TRAINING
    )
    calculate_fid_every: int | None = flag(
        None,
        flags.or_none(whole(1)),
        "Steps between full scores. Default: only cheap ones.",
        TRAINING,
    )
    calculate_fid_num_images: int = flag(12_800, whole(2), "Samples in a full score.", TRAINING)
    log_every: int = flag(50, whole(1), "Steps between rows of the log.", TRAINING)
    keep_last: int | str = flag(
        "all", flags.or_word("all", whole(1)), "How many checkpoints to keep.", TRAINING
    )

    device: str = flag("auto", device_choice, "cpu, mps, cuda, cuda:1 or cuda:0,2.", MACHINE)
    precision: str = flag(
        "auto", choice("auto", "fp32", "bf16", "fp16"), "fp32, bf16 or fp16.", MACHINE
    )
    fp16: bool = flag(False, switch, "Short for --precision fp16.", MACHINE)
    compile: bool = flag(False, switch, "Use torch.compile: slow to start.", MACHINE)
    deterministic: bool = flag(False, switch, "Exact resume on CUDA too; slower.", MACHINE)
    max_minutes: float | None = flag(None, positive, "Save and stop after this long.", MACHINE)
    num_workers: int | None = flag(
        None, whole(0, 1024), "Processes that decode pictures. Default: one a core.", MACHINE
    )
    cache_gb: float = flag(20.0, flags.not_negative, "Disk for decoded pictures.", MACHINE)
    clear_fid_cache: bool = flag(False, switch, "Compute the real features anew.", MACHINE)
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
    tensorboard_dir: str | None = flag(None, flags.path, "Log to TensorBoard, here.", PLACE)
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
        None, flags.path, "Start a new run from the weights in this file.", ONCE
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
