"""What the benchmarks share."""

import os
import platform
import re
from pathlib import Path

from gantrain.data.workers import cores


def machine() -> str:
    import torch

    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    parts = [
        f"{cores()} cores of {named[1] if named else platform.processor()}",
        torch.backends.cpu.get_cpu_capability(),
        *([torch.cuda.get_device_name()] if torch.cuda.is_available() else []),
        f"{os.environ.get('OMP_NUM_THREADS', 'default')} threads",
        f"torch {torch.__version__}",
    ]
    return ", ".join(parts)


def table(header: list[str], rows: list[list[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"


def make_trainer(group=None, **given):
    """A fresh trainer with a recipe's defaults, outside any run."""
    from gantrain import devices
    from gantrain.cluster import Seat
    from gantrain.distributed import Group
    from gantrain.resolve import resolve
    from gantrain.training.setup import load_backbone, new_architecture
    from gantrain.training.trainer import Trainer

    settings = resolve({"data": ("unused",), **given}, None, group.size if group else 1)
    group = group or Group(Seat(), devices.usable_devices(settings.device)[0])
    devices.tune(group.device, deterministic=False)
    backbone = load_backbone(settings, None)
    precision = devices.choose_precision(settings.precision, group.device)
    return Trainer(settings, new_architecture(settings, backbone), backbone, group, precision)


def random_pixels(trainer):
    import numpy as np

    from gantrain.data.loader import Batch

    settings, size = trainer.settings, trainer.settings.image_size
    shape = (settings.images_per_step // trainer.group.size, size, size, settings.channels)
    return Batch(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
