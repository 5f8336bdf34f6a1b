"""Everything that only a GPU can show, in under ten minutes, offline, into one JSON file.

python -m benchmarks.gpu_check [--out FILE] [--data DIR] [--dry-run]

Each part runs in a child process. One that fails, crashes or hangs is recorded, and the rest go on.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import speed
from benchmarks.common import machine, table
from gantrain.doctor import diagnose
from gantrain.doctor.isolation import call_in_child, preload
from gantrain.errors import GantrainError
from gantrain.runtime.files import unused_path, write_atomically

TOTAL_SECONDS = 570
TESTS = Path(__file__).parents[1] / "tests"
MODELS = {"fast": 128, "stylegan2": 256}
MODES = {
    "eager": {"cuda_graphs": False},
    "graphs": {"cuda_graphs": True},
    "inexact": {"cuda_graphs": True, "deterministic": False},
    "compile": {"compile": True},
}
DRY_RUN_SETTINGS = {
    "device": "cpu",
    "image_size": 32,
    "network_capacity": 2,
    "fmap_max": 8,
    "batch_size": 2,
    "backbone": "none",
}


class Part(NamedTuple):
    name: str
    max_seconds: float
    function: Callable[[], dict]  # Its result may hold "passed": False.


def parts(dry_run: bool, data: Path | None, scratch: Path) -> Iterator[Part]:
    """Compiling comes last, because its time is the hardest to predict."""
    settings = DRY_RUN_SETTINGS if dry_run else {"device": "cuda:0"}

    def speed_parts(mode: str, max_seconds: float) -> Iterator[Part]:
        for recipe, size in MODELS.items():
            overrides = {"recipe": recipe, "image_size": size, **MODES[mode], **settings}
            overrides["aug_prob"] = 0.25  # Augmentation is on in most of a long run.
            yield Part(
                f"speed {recipe} {mode}", max_seconds, partial(measure_speed, overrides, dry_run)
            )

    yield Part("machine", 30, lambda: {"description": machine()})
    yield Part("doctor", 150, partial(run_doctor, dry_run))
    yield from speed_parts("eager", 45)
    yield from speed_parts("graphs", 45)
    yield from speed_parts("inexact", 45)
    yield Part("training", 180, partial(train, settings, data, scratch, dry_run))
    yield Part("tests", 150, partial(run_tests, dry_run))
    yield from speed_parts("compile", 150)


def run_doctor(dry_run: bool) -> dict:
    checks = diagnose(only="versions,disk") if dry_run else diagnose(device="cuda")
    return {"passed": all(check["status"] != "failed" for check in checks), "checks": checks}


def measure_speed(overrides: dict, dry_run: bool) -> dict:
    result = {"overrides": overrides, **speed.measure(steps=1 if dry_run else 64, **overrides)}
    if overrides.get("cuda_graphs") and not dry_run and result["graphs"] != "replaying":
        return result | {"passed": False, "error": f"It ran eagerly: {result['graphs']}."}
    return result


def train(settings: dict, data: Path | None, scratch: Path, dry_run: bool) -> dict:
    import gantrain
    from gantrain.data.demo_pictures import draw_demo_pictures

    if data is None:
        data = scratch / "pictures"
        draw_demo_pictures(data, 8 if dry_run else 500, size=128)
    short = {"num_train_steps": 2, "log_every": 1, "extractor": "none", "num_workers": 0}
    result = gantrain.train(
        data,
        **{name: scratch / name for name in ("models_dir", "results_dir", "cache_dir")},
        **settings | (short if dry_run else {"max_minutes": 2}),
    )
    return {
        "data": str(data),
        "steps": result.step,
        "history": result.history,
        "scores": result.scores,
    }


def run_tests(dry_run: bool) -> dict:
    import pytest

    # The tests spend their time starting processes, so several can share the GPU.
    selection = [TESTS / "runtime", "--collect-only"] if dry_run else [TESTS, "-n", 4]
    status = pytest.main(["-q", "-m", "gpu", "--tb=short", *map(str, selection)])
    return {"passed": status == pytest.ExitCode.OK}


def run_part(part: Part, seconds_left: float, log: Path) -> dict:
    if seconds_left <= 0:
        return {"passed": False, "error": "No time was left for it."}
    began = time.monotonic()
    try:
        found = call_in_child(part.function, log, min(part.max_seconds, seconds_left))
    except GantrainError as error:
        found = {"passed": False, "error": str(error)}
    output = log.read_text(errors="replace")[-20_000:] if log.exists() else ""
    return {"passed": True, **found, "seconds": round(time.monotonic() - began), "output": output}


def speed_table(results: dict) -> str:
    def cell(name: str) -> str:
        return f"{results[name]['images_per_second']:.0f}" if results[name]["passed"] else "failed"

    rows = [
        [f"`{recipe}`, {size} px", *(cell(f"speed {recipe} {mode}") for mode in MODES)]
        for recipe, size in MODELS.items()
    ]
    return table(["Images a second", *MODES], rows)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/gpu-check.json"))
    parser.add_argument("--data", type=Path, help="default: synthetic pictures")
    parser.add_argument("--dry-run", action="store_true", help="tiny models on the CPU")
    options = parser.parse_args(arguments)
    deadline, out, results = time.monotonic() + TOTAL_SECONDS, unused_path(options.out), {}

    os.environ["HF_HUB_OFFLINE"] = "1"
    preload("gantrain.loop.run", "timm")  # This process must never initialise CUDA.
    if options.dry_run:
        torch.compiler.set_stance("force_eager")  # Compiling takes a minute on a CPU.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for part in parts(options.dry_run, options.data, Path(scratch)):
            log = Path(scratch, f"{part.name}.log")
            results[part.name] = result = run_part(part, deadline - time.monotonic(), log)
            status = "ok" if result["passed"] else "FAILED"
            print(f"{status:<8}{part.name} {result.get('error', '')}", flush=True)
            # Written after every part, so that a lost machine loses only one.
            content = json.dumps({"dry_run": options.dry_run, "parts": results}, indent=2)
            write_atomically(out, content.encode())
    if not options.dry_run:
        print(f"\n{speed_table(results)}")
    print(f"The results are in {out}")
    return 0 if all(result["passed"] for result in results.values()) else 1


if __name__ == "__main__":
    raise SystemExit(main())
