"""Scores against minutes of training, each minute being one core's CPU time.

python -m benchmarks.learning --data-root DIR --yardstick DIR --out DIR [CASE:TRAINER=5,20 ...]

A mark is so many minutes, or steps if it is written as 60steps.
Results gather in OUT/scores.jsonl, with a grid for each. A run that is there already is skipped,
so several of these may work side by side.
"""

import argparse
import itertools
import json
import os
import random
import re
import shutil
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from PIL import Image, ImageOps

from benchmarks import judging
from benchmarks.common import machine, table
from gantrain.data.demo_pictures import draw_demo_pictures
from gantrain.data.resize import on_white

# What gantrain sets for itself, and the baseline asks for.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
PATCH = 112  # The judge's input, so a patch is scored at its full resolution.
ROOT = Path(__file__).parents[1]


class Case(NamedTuple):
    data: str
    size: int = 64
    flags: tuple[str, ...] = ()
    limit: int | None = None  # Train on so many, and hold the others out.


CASES = {
    **{name: Case(name) for name in ("flowers", "motorbikes", "emoji", "demo")},
    "flowers-32": Case("flowers", 32),
    "flowers-128": Case("flowers", 128),
    "flowers-256": Case("flowers", 256),
    "flowers-classes": Case("flowers", flags=("--conditional",)),
    "motorbikes-300": Case("motorbikes", limit=300),
}
TRAINERS = {
    **{name: ("--preset", name) for name in ("laptop", "gpu", "quality")},
    **{name: ("--recipe", name) for name in ("stylegan2", "r3gan")},
    "random": ("--preset", "laptop", "--init-from", "none"),
    "grown": (),  # from the run of "laptop" at 64 px that has the same last mark
}
PLAN = [
    "motorbikes:laptop=5",
    "emoji:laptop=5,30",
    "flowers:laptop=5,15,30,60,120,180",
    *(f"flowers-{variant}:laptop=15" for variant in ("128", "classes")),
    "flowers-256:laptop=30",
    "motorbikes-300:laptop=15,30,60",
    *(
        f"{name}:{preset}={steps}steps"
        for name, steps in (("flowers", 50), ("motorbikes", 30))
        for preset in ("laptop", "gpu", "quality")
    ),
    *(f"flowers-32:{trainer}=20" for trainer in ("stylegan2", "r3gan", "peer")),
]


def run(*command, tree: Path, python=sys.executable, **environment) -> tuple[float, float]:
    """On one thread, with the gantrain in `tree`. Returns its CPU minutes and peak gigabytes."""
    environment |= {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(tree)}
    words = [python, "-m", *map(str, command)]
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
    chosen = random.Random(0).sample(paths, case.limit)
    for path in paths:
        (part := parts[path not in chosen]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, part / path.name)
    return parts[0], parts[1]


def pictures_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".png"))


def trained(case: Case, trainer: str, marks: list[str], folder: Path, arguments):
    """After each mark: how to generate from the run, its steps, and its peak memory."""
    tree, (data, _) = arguments.tree, folders_for(case, arguments)
    place = ["--models-dir", folder / "checkpoints", "--results-dir", folder / "samples"]
    flags = [*place, "--data", data, "--seed", arguments.seed, *case.flags, *TRAINERS[trainer]]
    flags += ["--image-size", case.size, "--extractor", "none", "--log-every", 1]
    if trainer == "grown":
        small = arguments.out / f"{case.data}-laptop-{arguments.seed}-{marks[-1]}"
        flags += ["--init-from", small / "checkpoints" / "default"]

    def train(steps, *more) -> tuple[float, float]:
        words = [*flags, "--num-train-steps", steps, *more]
        return run("benchmarks.core_clock", "gantrain", *words, tree=tree)

    def generate(*more) -> None:
        run("gantrain", "generate", *place, "--trunc-psi", 1, *more, tree=tree)

    # What starting a run costs beyond resuming one counts as training.
    spent = 0 if marks[0].endswith("steps") else max(0, train(0)[0] - train(0)[0])
    for mark in marks:
        if mark.endswith("steps"):
            _, peak = train(mark.removesuffix("steps"))
        else:
            _, peak = train(10**6, "--max-minutes", float(mark) - spent)
            spent = float(mark)
        last = (folder / "samples" / "default" / "log.jsonl").read_text().splitlines()[-1]
        yield generate, json.loads(last)["step"], peak


def peer(case: Case, _: str, marks: list[str], folder: Path, arguments):
    """stylegan2_pytorch, which writes its own samples. It starts afresh for each mark."""
    script, (data, _) = arguments.yardstick / "run_peer.py", folders_for(case, arguments)
    for mark in marks:
        words = [script, "stylegan2", data, folder / "out", "--image-size", case.size]
        words += ["--seconds", 60 * float(mark)]
        python = arguments.peer_python
        _, peak = run("benchmarks.core_clock", *words, tree=ROOT, python=python, **KEEP_MEMORY)
        yield (lambda *more: (folder / "out").rename(more[-1])), None, peak


def measure(name: str, trainer: str, marks: list[str], judge: judging.Judge, arguments):
    case, folder = CASES[name], arguments.out / f"{name}-{trainer}-{arguments.seed}-{marks[-1]}"
    shutil.rmtree(folder, ignore_errors=True)  # what is left of an attempt that gave no result
    training, real_folder = folders_for(case, arguments)
    count = min(arguments.count, len(pictures_in(real_folder)))
    stages = (peer if trainer == "peer" else trained)(case, trainer, marks, folder, arguments)
    for mark, (generate, steps, peak) in zip(marks, stages, strict=True):
        samples = folder / f"at-{mark}"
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
        row = {"mark": mark, "steps": steps, "peak_gb": peak, **judge.scores(reals, fakes)}
        row["fd_b0"] = judge.second_opinion(real_folder, samples, case.size, count)
        if case.size >= 2 * PATCH:
            patches = (
                judge.features(
                    patches_of(each, case.size, count, folder / "patches" / each.name), PATCH, count
                )
                for each in (real_folder, samples)
            )
            row["note"] = "patches: fd {fd:.0f}, coverage {coverage:.2f}".format_map(
                judge.scores(*patches)
            )
        if case.limit:
            seen = judge.real_features(training, case.size, case.limit)
            row["note"] = f"novelty {judging.novelty(seen, reals, fakes):.2f}"
        if "--conditional" in case.flags:
            row["note"] = class_note(real_folder, generate, samples, judge, case.size)
        yield {"case": name, "trainer": trainer, "seed": arguments.seed, **row}


def patches_of(folder: Path, size: int, count: int, out: Path) -> Path:
    out.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    for number, path in enumerate(rng.sample(pictures_in(folder), count)):
        picture = ImageOps.fit(Image.open(path).convert("RGB"), (size, size), Image.LANCZOS)
        left, top = (rng.randint(0, size - PATCH) for _ in "xy")
        picture.crop((left, top, left + PATCH, top + PATCH)).save(out / f"{number}.png")
    return out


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
    across = torch.stack([torch.cdist(*pair) for pair in itertools.combinations(fakes, 2)]).mean(0)
    same_seed = across.diagonal().mean() / across.mean()
    return (
        f"{sum(shares) / len(shares):.0%} in their class; {worst} {min(shares):.0%}; "
        f"across classes, a seed differs {same_seed:.0%} as much as two"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", nargs="*", default=PLAN, help="CASE:TRAINER=MARK,MARK,...")
    for name in ("--data-root", "--yardstick", "--out"):
        parser.add_argument(name, type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--tree", type=Path, default=ROOT, help="another checkout to measure")
    parser.add_argument("--peer-python", help="a Python that has stylegan2_pytorch")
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
        name, trainer, *marks = re.split("[:=,]", item)
        done = {(r["case"], r["trainer"], r["seed"], r["mark"]) for r in rows()}
        if trainer == "peer" and not arguments.peer_python:
            print(f"Skipping {item}, which needs --peer-python.")
        elif (name, trainer, arguments.seed, marks[-1]) not in done:
            for row in measure(name, trainer, marks, judge, arguments):
                with record.open("a") as file:
                    print(json.dumps(row), file=file)

    columns = {"case": "", "trainer": "", "seed": "", "mark": "", "steps": ""}
    columns |= {"fd": ".0f", "coverage": ".2f", "fd_b0": ".1f", "peak_gb": ".2f", "note": ""}
    cells = [
        [format(row.get(name, ""), form) for name, form in columns.items()]
        for row in sorted(rows(), key=lambda row: (row["case"], row["trainer"]))
    ]
    print(machine(), table(list(columns), cells), sep="\n\n")


if __name__ == "__main__":
    main()
