"""What the benchmarks share."""

import os
import platform
import re
from pathlib import Path

from gantrain.runtime.cores import cores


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


def make_trainer(group=None, **keywords):
    """A fresh trainer with a recipe's defaults for a laptop, outside any run."""
    from gantrain.config.machine import Machine
    from gantrain.loop.resolve import new_recipe
    from gantrain.runtime import devices
    from gantrain.runtime.cluster import RankInfo
    from gantrain.runtime.configure import configure_torch
    from gantrain.runtime.distributed import ProcessGroup
    from gantrain.runtime.precision import choose_precision

    recipe = new_recipe(Machine(ranks=group.size if group else 1), **keywords)
    settings = recipe.settings
    group = group or ProcessGroup(RankInfo(), devices.usable_devices(settings.device)[0])
    configure_torch(group.device, deterministic=settings.deterministic)
    return recipe.trainer(group, choose_precision(settings.precision, group.device))


def random_pixels(trainer):
    import numpy as np

    from gantrain.data.loader import Batch

    generator, count = trainer.generator, trainer.images_per_step // trainer.group.size
    shape = (count, generator.height, generator.width, generator.channels)
    return Batch(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
