"""Scores against minutes of training, each minute being one core's CPU time.

python -m benchmarks.learning --data-root DIR --yardstick DIR --out DIR [CASE:TRAINER=5,20 ...]

Results gather in OUT/scores.jsonl, with a grid for each. A run that is there already is skipped,
so several of these may work side by side.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

import psutil
from PIL import Image

from benchmarks import judging
from benchmarks.common import machine, table
from gantrain.data.demo_pictures import draw_demo_pictures
from gantrain.data.resize import on_white

RELEASE = "7c5d1b2"
# What gantrain sets for itself, and the baseline asks for.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
ROOT = Path(__file__).parents[1]


class Case(NamedTuple):
    data: str
    size: int = 64
    flags: tuple[str, ...] = ()
    limit: int | None = None  # Train on so many, and hold the others out.


CASES = {
    **{name: Case(name) for name in ("flowers", "motorbikes", "emoji", "demo")},
    "flowers-128": Case("flowers", 128),
    "flowers-classes": Case("flowers", flags=("--conditional",)),
    "motorbikes-100": Case("motorbikes", limit=100),
}
# `grown` spends the first half of its first stretch at half the size. `released` is RELEASE.
TRAINERS = {
    **dict.fromkeys(("fast", "grown", "released"), ()),
    "random": ("--init-from", "none"),
    "stylegan2": ("--recipe", "stylegan2"),
}
PLAN = [
    "flowers:fast=1,5,20,30,60,120",
    *(f"{name}:fast=5,20" for name in ("motorbikes", "emoji")),
    *(f"{name}:random=5,20" for name in ("flowers", "motorbikes", "emoji")),
    *(f"{name}:released=5,20,80" for name in ("flowers", "motorbikes", "emoji")),
    "flowers:baseline=5,15,30,60,90",
    *("flowers-128:fast=10,20,40", "flowers-128:grown=20", "flowers-128:released=40"),
    *("motorbikes-100:fast=15", "flowers-classes:fast=15", "demo:fast=2", "demo:random=2"),
]


def run(*command, tree: Path, **environment) -> tuple[float, float]:
    """On one thread, with the gantrain in `tree`. Returns its CPU minutes and peak gigabytes."""
    environment |= {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(tree)}
    words = [sys.executable, "-m", *map(str, command)]
    with tempfile.TemporaryFile("w+") as output:
        process, peak = (
            psutil.Popen(words, stdout=output, stderr=output, env=environment, cwd=tree),
            0,
        )
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.1)
        if ended[1]:
            output.seek(0)
            raise SystemExit(f"This failed: {' '.join(words)}\n{output.read()[-2000:]}")
    return (ended[2].ru_utime + ended[2].ru_stime) / 60, peak / 1e9


def folders_for(case: Case, arguments) -> tuple[Path, Path]:
    """The pictures to train on and to score against, as plain folders of opaque pictures."""
    folder = arguments.data_root / case.data
    if case.data in ("demo", "emoji"):
        folder = arguments.out / "data" / case.data
    if case.data == "demo":
        draw_demo_pictures(folder, 500, size=64)
    elif case.data == "emoji" and not folder.exists():
        folder.mkdir(parents=True)
        with zipfile.ZipFile(arguments.data_root / "emoji.zip") as archive:
            for name in filter(lambda name: name.endswith(".png"), archive.namelist()):
                on_white(Image.open(archive.open(name)).convert("RGBA")).save(
                    folder / Path(name).name
                )
    if not case.limit:
        return folder, folder
    parts = [arguments.out / "data" / f"{case.data}-{part}" for part in ("train", "held-out")]
    paths = pictures_in(folder)
    chosen = paths[:: len(paths) // case.limit][: case.limit]
    for path in paths:
        (part := parts[path not in chosen]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, part / path.name)
    return parts[0], parts[1]


def pictures_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".png"))


def tree_of(trainer: str, out: Path) -> Path:
    if trainer != "released":
        return ROOT
    if not (tree := out / RELEASE).exists():
        archive = out / f"{RELEASE}.tar"
        subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, tree)
    return tree


def trained(case: Case, trainer: str, marks: list[float], folder: Path, arguments):
    """After each mark: how to generate from the run, and its peak memory."""
    tree, (data, _) = tree_of(trainer, arguments.out), folders_for(case, arguments)
    place = ["--models-dir", folder / "checkpoints", "--results-dir", folder / "samples"]
    flags = [*place, "--data", data, "--seed", arguments.seed, *case.flags, *TRAINERS[trainer]]

    def train(*more) -> tuple[float, float]:
        return run("benchmarks.core_clock", "gantrain", *flags, *more, tree=tree)

    def set_up(*more) -> float:
        """What starting a run costs beyond resuming one, which counts as training."""
        words = [*more, "--num-train-steps", 0, "--extractor", "none"]
        return max(0, train(*words)[0] - train(*words)[0])

    spent, size, endless = 0.0, ["--image-size", case.size], ["--num-train-steps", 10**6]
    if trainer == "grown":
        small, spent = ["--name", "small", "--image-size", case.size // 2], marks[0] / 2
        train(*small, *endless, "--max-minutes", spent - set_up(*small))
        size += ["--init-from", folder / "checkpoints" / "small"]
    spent += set_up(*size)
    for minutes in marks:
        _, peak = train(*size, *endless, "--extractor", "dinov2", "--max-minutes", minutes - spent)
        spent = minutes
        yield (
            lambda *more: run("gantrain", "generate", *place, "--trunc-psi", 1, *more, tree=tree),
            peak,
        )


def baseline(case: Case, _: str, marks: list[float], folder: Path, arguments):
    """The yardstick's plain Projected GAN, which writes its own samples."""
    script, (data, _) = arguments.yardstick / "baseline.py", folders_for(case, arguments)
    flags = ["--seed", arguments.seed, "--seconds", *(60 * minutes for minutes in marks)]
    _, peak = run("benchmarks.core_clock", script, data, folder, *flags, tree=ROOT, **KEEP_MEMORY)
    for minutes in marks:
        yield (lambda *more, seconds=60 * minutes: (folder / f"{seconds:g}").rename(more[-1])), peak


def measure(name: str, trainer: str, marks: list[float], judge: judging.Judge, arguments):
    case, folder = CASES[name], arguments.out / f"{name}-{trainer}-{arguments.seed}"
    shutil.rmtree(folder, ignore_errors=True)  # what is left of an attempt that gave no result
    training, real_folder = folders_for(case, arguments)
    count = min(arguments.count, len(pictures_in(real_folder)))
    stages = (baseline if trainer == "baseline" else trained)(
        case, trainer, marks, folder, arguments
    )
    for minutes, (generate, peak) in zip(marks, stages, strict=True):
        samples = folder / f"{minutes:g}-minutes"
        generate("--seeds", f"0-{count - 1}", "--out", samples)
        grid = Image.new("RGB", (12 * case.size, 3 * case.size))
        for place, path in enumerate(
            sorted(pictures_in(samples), key=lambda p: (len(p.name), p))[:36]
        ):
            grid.paste(Image.open(path), (place % 12 * case.size, place // 12 * case.size))
        grid.save(f"{samples}.png")
        reals, fakes = (
            judge.real_features(real_folder, case.size, count),
            judge.features(samples, case.size, count),
        )
        row = {"minutes": minutes, "peak_gb": peak, **judge.scores(reals, fakes)}
        if case.limit:
            seen = judge.real_features(training, case.size, case.limit)
            row["note"] = f"novelty {judging.novelty(seen, reals, fakes):.2f}"
        if "--conditional" in case.flags:
            row["note"] = class_note(real_folder, generate, samples, judge, case.size)
        yield {"case": name, "trainer": trainer, "seed": arguments.seed, **row}


def class_note(real_folder: Path, generate, samples: Path, judge: judging.Judge, size: int) -> str:
    classes = sorted(path for path in real_folder.iterdir() if path.is_dir())
    fakes = []
    for path in classes:
        generate("--seeds", "0-99", "--class", path.name, "--out", f"{samples}-{path.name}")
        fakes.append(judge.features(Path(f"{samples}-{path.name}"), size, 100))
    shares = judging.class_accuracies(
        [judge.real_features(path, size, 100) for path in classes], fakes
    )
    worst = classes[shares.index(min(shares))].name
    return f"{sum(shares) / len(shares):.0%} in their class; {worst} {min(shares):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", nargs="*", default=PLAN, help="CASE:TRAINER=MINUTES,MINUTES,...")
    for name in ("--data-root", "--yardstick", "--out"):
        parser.add_argument(name, type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--count", type=int, default=1000, help="pictures to score on each side")
    arguments = parser.parse_args()
    if not (script := arguments.yardstick / "score.py").exists():
        raise SystemExit(f"There is no {script}, so nothing can be scored.")
    arguments.out.mkdir(parents=True, exist_ok=True)
    (record := arguments.out / "scores.jsonl").touch()
    judge = judging.Judge(script, arguments.out)

    def rows() -> list[dict]:
        return list(map(json.loads, record.read_text().splitlines()))

    for item in arguments.plan:
        name, trainer, marks = item.replace("=", ":").split(":")
        if (name, trainer, arguments.seed) not in {
            (r["case"], r["trainer"], r["seed"]) for r in rows()
        }:
            for row in measure(
                name, trainer, sorted(map(float, marks.split(","))), judge, arguments
            ):
                with record.open("a") as file:
                    print(json.dumps(row), file=file)

    cells = [
        [
            *(row["case"], row["trainer"], row["seed"], f"{row['minutes']:g}", f"{row['fd']:.0f}"),
            *(
                f"{row['kd']:.0f}",
                f"{row['coverage']:.2f}",
                f"{row['peak_gb']:.2f} GB",
                row.get("note", ""),
            ),
        ]
        for row in sorted(rows(), key=lambda row: (row["case"], row["trainer"]))
    ]
    header = ["Data", "Trainer", "Seed", "Minutes", "fd", "kd", "Coverage", "Peak memory", ""]
    print(machine(), table(header, cells), sep="\n\n")


if __name__ == "__main__":
    main()
