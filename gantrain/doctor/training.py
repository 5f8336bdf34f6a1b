"""Checks that train a small model of each recipe for a few steps."""

import math
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.numpy import load_file, save_file
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gantrain.data.loader import Batch
from gantrain.errors import GantrainError
from gantrain.loop.resolve import new_recipe
from gantrain.loop.train import train
from gantrain.networks.backbone.pretrained import Pretrained, as_file
from gantrain.networks.ops.platform import as_on_a_gpu
from gantrain.recipes.registry import RECIPES
from gantrain.runs import checkpoint
from gantrain.runtime import devices
from gantrain.runtime.cluster import RankInfo
from gantrain.runtime.configure import configure_torch
from gantrain.runtime.distributed import ProcessGroup
from gantrain.runtime.files import write_atomically
from gantrain.runtime.precision import choose_precision
from gantrain.runtime.seeding import seeded
from gantrain.training.trainer import Trainer

SETTINGS: dict[str, Any] = {
    "image_size": 32,
    "network_capacity": 8,
    "fmap_max": 256,
    "batch_size": 4,
    "aug_prob": 0.5,
}
_STEPS = 2  # The first has every lazy penalty, and the second has none.
# The largest relative error of a network's gradient. Rounding flips some ReLUs, so it is far above
# the precision's epsilon; a wrong kernel gives about 1. CUDA convolves fp32 as TF32, like fp16.
_TOLERANCES = {"fp32": 0.2, "fp16": 0.2, "bf16": 0.5, "int8": 0.5}


def check_step(recipe: str, device: str, precision: str, scratch: Path) -> str:
    """The gradients agree with those of the CPU's plain fp32 kernels."""
    settings = _settings(recipe, scratch)
    reference = scratch / f"{recipe}.safetensors"  # shared by the checks of each precision
    if not reference.exists():
        # A GPU takes other branches of our code, which sample other random numbers.
        with as_on_a_gpu(device != "cpu"), _without_onednn():
            save_file(_gradients(settings, devices.CPU, "fp32"), reference)
    expected = load_file(reference)
    errors = {
        name: float(np.linalg.norm(gradient - expected[name]) / np.linalg.norm(expected[name]))
        for name, gradient in _gradients(settings, torch.device(device), precision).items()
    }
    has_int8 = device == "cpu" and "backbone" in settings
    for name, error in errors.items():
        if not error <= _TOLERANCES["int8" if has_int8 else precision]:
            raise GantrainError(f"On {device}, the gradient of the {name} is off by {error:.0%}.")
    return f"the gradients on {device} are within {max(errors.values()):.2%} of the reference"


@contextmanager
def _without_onednn() -> Iterator[None]:
    backend: Any = torch.backends.mkldnn
    before, backend.enabled = backend.enabled, False
    try:
        yield
    finally:
        backend.enabled = before


def _gradients(
    overrides: dict[str, Any], device: torch.device, precision: str
) -> dict[str, np.ndarray]:
    # The weights must barely move, or Adam would amplify the first update's rounding errors.
    overrides = overrides | {"learning_rate": 1e-8, "cuda_graphs": False}
    trainer, batch = _trainer_and_batch(overrides, device, precision)
    gradients = {}
    for step in range(1, _STEPS + 1):
        with SameRandomNumbers():
            trainer.train(batch)
        arrays = trainer.state.arrays()
        for network in ("generator", "discriminator"):
            # Adam's first moment: the last gradient, as GANs use beta1 = 0.
            moments = [
                array.ravel()
                for name, array in arrays.items()
                if name.startswith(f"{network}_optimizer.") and name.endswith(".exp_avg")
            ]
            gradients[f"{network} in step {step}"] = np.concatenate(moments)
    return gradients


class SameRandomNumbers(TorchFunctionMode):
    """Overwrites every random tensor with one from the CPU, as each device has its own RNG."""

    _SAMPLER = re.compile(
        r"rand(n|int|perm|om)?(_like|_)?|(normal|uniform|bernoulli|multinomial)_?"
    )

    def __init__(self) -> None:
        super().__init__()
        self._calls: Counter[tuple[str, str]] = Counter()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if not self._SAMPLER.fullmatch(getattr(func, "__name__", "")):
            return result
        key = (func.__name__, str(result.shape))
        self._calls[key] += 1
        cpu_args = [
            torch.empty(arg.shape).copy_(arg) if isinstance(arg, Tensor) else arg for arg in args
        ]
        ignored = ("device", "dtype", "generator", "memory_format", "out", "pin_memory")
        cpu_kwargs = {name: value for name, value in (kwargs or {}).items() if name not in ignored}
        with seeded(*key, self._calls[key]):
            result.detach().copy_(func(*cpu_args, **cpu_kwargs))
        return result


def check_resume(recipe: str, device: str, scratch: Path) -> str:
    """A run that is stopped and continued ends with the same bits as one that is not."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    pictures = folder / "pictures"
    pictures.mkdir()
    for index, pixels in enumerate(_pictures(8)):
        Image.fromarray(pixels).save(pictures / f"{index}.png")
    settings = _settings(recipe, scratch)
    settings |= {"device": device}
    settings |= {name: folder / name for name in ("models_dir", "results_dir", "cache_dir")}
    settings |= {"num_workers": 0, "extractor": "none", "num_image_tiles": 1}

    def train_to(steps: int, name: str) -> checkpoint.Arrays:
        result = train(pictures, name=name, num_train_steps=steps, **settings)
        assert result and result.step == steps
        return checkpoint.read(result.checkpoint).arrays

    expected = train_to(_STEPS, "uninterrupted")
    train_to(1, "resumed")
    resumed = train_to(_STEPS, "resumed")
    if differing := [
        name for name in expected if not np.array_equal(expected[name], resumed[name])
    ]:
        raise GantrainError(
            f"A resumed run differs in {len(differing)} of {len(expected)} arrays, such as "
            f"{differing[0]}.\nTraining on {device} may work, but is not repeatable. Update torch "
            "and the device's driver, and test the hardware if that does not help."
        )
    return f"a run on {device} resumes to the same bits"


def check_graphs(recipe: str, device_name: str, scratch: Path) -> str:
    """Every kind of step is captured as a CUDA graph, and its replay agrees with an eager step."""
    device = torch.device(device_name)
    precision = choose_precision("auto", device)
    trainer, batch = _trainer_and_batch(_settings(recipe, scratch), device, precision)
    # The trainer compares a replay with an eager step the third time that it meets a kind of step.
    cycle = math.lcm(*(regularizer.every for regularizer in trainer.regularizers))
    for _ in range(3 * cycle):
        trainer.train(batch)
    if trainer.graph_status != "replaying":
        raise GantrainError(f"Steps on {device} run without CUDA graphs: {trainer.graph_status}.")
    return f"steps on {device} replay as CUDA graphs in {precision}"


def _trainer_and_batch(
    overrides: dict[str, Any], device: torch.device, precision: str
) -> tuple[Trainer, Batch]:
    configure_torch(device, deterministic=True)
    recipe = new_recipe(**overrides)
    trainer = recipe.trainer(ProcessGroup(RankInfo(), device), precision)
    batch = Batch(_pictures(recipe.settings.batch_size))
    trainer.calibrate(batch)
    return trainer, batch


def _settings(recipe: str, scratch: Path) -> dict[str, Any]:
    settings = {**SETTINGS, "recipe": recipe}
    if backbone := RECIPES[recipe].defaults.get("backbone"):
        settings["backbone"] = (
            backbone if backbone == "none" else untrained_backbone(backbone, scratch)
        )
    return settings


def untrained_backbone(backbone: str, scratch: Path) -> Path:
    """A weights file with the backbone's architecture, so that the checks need no download."""
    import timm

    path = scratch / f"{backbone}.safetensors"
    if not path.exists():
        with seeded("doctor"):
            models = [Pretrained(x, timm.create_model(x).state_dict()) for x in backbone.split("+")]
        write_atomically(path, as_file(Pretrained.joined(models)), durable=False)
    return path


def _pictures(count: int) -> np.ndarray:
    """Blocks of random colours, [count, size, size, 3]."""
    blocks = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), np.uint8)
    side = SETTINGS["image_size"] // 8
    return blocks.repeat(side, axis=1).repeat(side, axis=2)
