"""Which checks there are, in which order they run, and what each failure's cure is.

A check returns a line about what it found. To fail it raises, ideally a GantrainError whose first
line is the cause and whose other lines are the cure. This process never initialises a device.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict, get_args

from gantrain.config import flags
from gantrain.config.flags import Flags, flag
from gantrain.config.location import RunLocation
from gantrain.config.machine import device_choice
from gantrain.doctor import installation
from gantrain.doctor.isolation import call_in_child, preload
from gantrain.errors import GantrainError, setting
from gantrain.recipes.registry import RECIPES

Group = Literal["versions", "disk", "downloads", "device", "step", "resume", "graphs", "collective"]
GROUPS: tuple[str, ...] = get_args(Group)
REINSTALL = "Install gantrain in a new virtual environment."
_OTHER_TORCH = "Update torch and the device's driver, or try an earlier torch."


@dataclass(frozen=True, kw_only=True)
class DoctorOptions(Flags):
    device: str = flag("auto", device_choice, "As in training: cpu, mps, cuda or cuda:0,2.")
    models_dir: str = flag(RunLocation.models_dir, flags.path, "The folder for checkpoints.")
    results_dir: str = flag(RunLocation.results_dir, flags.path, "The folder for previews.")
    cache_dir: str | None = flag(None, flags.path, "The folder for decoded pictures.")
    only: tuple[str, ...] = flag((), tuple[Group, ...], f"Run only these: {', '.join(GROUPS)}.")


class Result(TypedDict):
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str
    cure: str  # empty unless it failed
    seconds: float


class Check(NamedTuple):
    name: str  # Its first word is its group.
    function: Callable[[], str] | str  # or the reason why it is skipped
    cure: str = ""  # unless the failure names its own


def run_checks(options: DoctorOptions, scratch: Path) -> Iterator[Result]:
    groups = set(options.only or GROUPS)
    for name, function, default_cure in _checks(options, groups, scratch):
        if name.split()[0] not in groups:
            continue
        result = Result(name=name, status="ok", detail="", cure="", seconds=0)
        began = time.monotonic()
        if isinstance(function, str):
            result["status"], result["detail"] = "skipped", function
        else:
            try:
                result["detail"] = call_in_child(function, scratch / "check.log")
            except GantrainError as error:
                result["detail"], _, cure = error.message.strip().partition("\n")
                result["status"], result["cure"] = "failed", cure or default_cure
        result["seconds"] = round(time.monotonic() - began, 1)
        yield result


def _checks(options: DoctorOptions, groups: set[str], scratch: Path) -> Iterator[Check]:
    yield Check("versions", installation.check_versions, REINSTALL)
    for name in ("models_dir", "results_dir", "cache_dir"):
        yield Check(
            f"disk {setting(name)}",
            partial(installation.check_folder, getattr(options, name)),
            f"Choose another {setting(name)}.",
        )
    if groups <= {"versions", "disk"}:
        return

    # Only now, so that the results above survive a crash in these imports.
    preload("gantrain.doctor.hardware", "gantrain.doctor.training", "gantrain.loop.run", "timm")
    from gantrain.doctor import hardware, training

    yield Check("downloads backbone", installation.check_backbone, REINSTALL)
    yield Check("downloads extractor", installation.check_extractor, REINSTALL)

    find_devices = partial(hardware.find_devices, options.device)
    on_cpu = f"{_OTHER_TORCH} Or pass {setting('device', 'cpu')}."
    yield Check("device", partial(hardware.check_device, options.device), on_cpu)
    try:
        devices, precisions = call_in_child(find_devices, scratch / "check.log")
    except GantrainError:
        # Training could not start either, so each group that was asked for has failed.
        for group in ("step", "resume", "graphs", "collective"):
            yield Check(group, partial(hardware.check_device, options.device), on_cpu)
        return

    in_fp32 = f" Or pass {setting('precision', 'fp32')}."
    for recipe in RECIPES:
        for precision in precisions:
            yield Check(
                f"step {recipe} {precision}",
                partial(training.check_step, recipe, devices[0], precision, scratch),
                _OTHER_TORCH + ("" if precision == "fp32" else in_fp32),
            )
    for recipe in RECIPES:
        yield Check(
            f"resume {recipe}",
            partial(training.check_resume, recipe, devices[0], scratch),
            _OTHER_TORCH,
        )
    for recipe in RECIPES:
        check_graphs = partial(training.check_graphs, recipe, devices[0], scratch)
        yield Check(
            f"graphs {recipe}",
            check_graphs if devices[0].startswith("cuda") else "CUDA graphs need a CUDA GPU.",
            f"Training works with {setting('cuda_graphs', False)}, but slower. {_OTHER_TORCH}",
        )
    yield Check(
        "collective",
        partial(hardware.check_collective, devices) if devices[1:] else "It needs several GPUs.",
        "Set NCCL_DEBUG=INFO for the cause. In a container, enlarge /dev/shm. Otherwise set "
        f"NCCL_P2P_DISABLE=1, or train with {setting('dist_backend', 'gloo')}.",
    )
