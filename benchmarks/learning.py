"""Score against minutes of training, by an independent scorer, with a plot.

python -m benchmarks.learning --data DIR --yardstick DIR --out DIR [fast=5,10,30 baseline=5,15 ...]

Results gather in OUT/scores.jsonl. A contender that is there already is not run again.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import machine, table

PLAN = ["fast=5,10,30", "baseline=5,15,30,60,90", "stylegan2=5,15,30", "stylegan2_pytorch=15"]
# What gantrain sets for itself, and the baseline asks for.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


def run(*command, **environment) -> tuple[list[str], dict]:
    """Its output; its peak megabytes, and their growth from its middle third to its last."""
    words, sizes = list(map(str, command)), [0, 0, 0]
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(words, stdout=output, env=os.environ | environment)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            sizes.append(process.memory_info().rss >> 20)
            time.sleep(0.25)
        output.seek(0)
        lines = output.read().splitlines()
    _, status, usage = ended
    if status:
        raise SystemExit(f"This failed: {' '.join(words)}")
    _, middle, last = (np.median(third) for third in np.array_split(sizes, 3))
    return lines, {"peak_rss_mb": usage.ru_maxrss // 1024, "growth_mb": last - middle}


def training(program, arguments) -> list:
    """The words that start a trainer, on the clock that was asked for."""
    if arguments.one_core:
        return ["env", "OMP_NUM_THREADS=1", sys.executable, "-m", "benchmarks.core_clock", program]
    return [sys.executable, *(["-m"] if program == "gantrain" else []), program]


def train_gantrain(recipe, marks, folder, arguments):
    program = [sys.executable, "-m", "gantrain"]
    place = ["--models-dir", folder / "checkpoints", "--results-dir", folder / "samples"]
    flags = [
        "--data",
        arguments.data,
        "--image-size",
        arguments.image_size,
        "--seed",
        arguments.seed,
    ]
    for before, minutes in zip([0, *marks], marks, strict=False):
        more = ["--recipe", recipe, "--max-minutes", minutes - before, "--new", not before]
        _, memory = run(*training("gantrain", arguments), *place, *flags, *more)
        facts = json.loads("".join(run(*program, "info", "--json", *place)[0]))
        drawn = folder / f"{minutes:g}-{int(time.time())}"
        seeds = ["--seeds", f"0-{arguments.count - 1}", "--trunc-psi", 1, "--out", drawn]
        run(*program, "generate", *place, *seeds)
        speed = facts["images_seen"] / (60 * minutes)
        overhead = max(0, 1 - facts["seconds"] / (60 * minutes))
        yield drawn, {"images_per_second": speed, **memory, "overhead": overhead}


def train_baseline(_, marks, folder, arguments):
    seconds = [60 * minutes for minutes in marks]
    flags = ["--seed", arguments.seed, "--seconds", *seconds]
    program = training(arguments.yardstick / "baseline.py", arguments)
    lines, memory = run(*program, arguments.data, folder, *flags, **KEEP_MEMORY)
    for mark, line in zip(seconds, lines, strict=True):
        speed = json.loads(line)["images_per_second"]
        yield folder / f"{mark:g}", {"images_per_second": speed, **memory}


def train_peer(_, marks, folder, arguments):
    for minutes in marks:
        script, drawn = arguments.yardstick / "run_peer.py", folder / f"{minutes:g}"
        flags = ["--seed", arguments.seed, "--seconds", 60 * minutes]
        lines, memory = run(
            arguments.peer_python, script, "stylegan2", arguments.data, drawn, *flags
        )
        speed = json.loads(lines[-1])["images_per_second"]
        yield drawn, {"images_per_second": speed, **memory}


TRAINERS = {
    "fast": train_gantrain,
    "stylegan2": train_gantrain,
    "baseline": train_baseline,
    "stylegan2_pytorch": train_peer,
}


def is_absent(name: str, arguments) -> bool:
    if name == "stylegan2_pytorch":
        return not arguments.peer_python or not (arguments.yardstick / "run_peer.py").exists()
    return name == "baseline" and not (arguments.yardstick / "baseline.py").exists()


def measure(name: str, marks: list[float], arguments) -> list[dict]:
    folder = arguments.out / f"{name}-{arguments.seed}"
    trained = list(TRAINERS[name](name, marks, folder, arguments))
    scorer = arguments.yardstick / "score.py"
    folders = [arguments.data, *(drawn for drawn, _ in trained)]
    flags = ["--image-size", arguments.image_size, "--count", arguments.count]
    scores, _ = run(sys.executable, scorer, *folders, *flags)
    return [
        {"name": name, "seed": arguments.seed, "minutes": minutes, **facts, **json.loads(score)}
        for minutes, (_, facts), score in zip(marks, trained, scores, strict=True)
    ]


def plot(rows: list[dict], path: Path, *, one_core: bool) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, seed in dict.fromkeys((row["name"], row["seed"]) for row in rows):
        own = [row for row in rows if (row["name"], row["seed"]) == (name, seed)]
        points = sorted((row["minutes"], row["fd"]) for row in own)
        axes.plot(*zip(*points, strict=True), "o-", label=f"{name}, seed {seed}")
    minutes = "Minutes of training" + " on one core" * one_core
    axes.set(xlabel=minutes, ylabel="fd (lower is better)", xlim=0, ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", nargs="*", default=PLAN, help="NAME=MINUTES,MINUTES,...")
    for name in ("--data", "--yardstick", "--out"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--peer-python", help="a Python that has the peers installed")
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--image-size", type=int, default=64, help="the others know only 64")
    parser.add_argument("--count", type=int, default=1000, help="pictures to score on each side")
    parser.add_argument("--one-core", action="store_true", help="one thread, by its CPU time")
    arguments = parser.parse_args()
    if not (arguments.yardstick / "score.py").exists():
        raise SystemExit(
            f"There is no score.py in {arguments.yardstick}, so nothing can be scored."
        )

    arguments.out.mkdir(parents=True, exist_ok=True)
    record = arguments.out / "scores.jsonl"
    rows = list(map(json.loads, record.read_text().splitlines())) if record.exists() else []
    for name, _, marks in (part.partition("=") for part in arguments.plan):
        if is_absent(name, arguments):
            print(f"{name} is skipped: it is not on this machine.")
        elif not any((row["name"], row["seed"]) == (name, arguments.seed) for row in rows):
            rows += measure(name, sorted(map(float, marks.split(","))), arguments)
            record.write_text("".join(json.dumps(row) + "\n" for row in rows))

    cells = [
        [
            *(row["name"], row["seed"], f"{row['minutes']:g}"),
            *(f"{row['fd']:.0f}", f"{row['kd']:.0f}", f"{row['coverage']:.2f}"),
            *(f"{row['images_per_second']:.1f}", f"{row['peak_rss_mb'] / 1000:.2f} GB"),
            f"{row['growth_mb']:+.0f} MB" if "growth_mb" in row else "",
            f"{row['overhead']:.1%}" if "overhead" in row else "",
        ]
        for row in rows
    ]
    header = ["Trainer", "Seed", "Minutes", "fd", "kd", "Coverage", "Images a second"]
    print(machine(), table([*header, "Peak memory", "Growth", "Not training"], cells), sep="\n\n")
    plot(rows, arguments.out / "learning.png", one_core=arguments.one_core)


if __name__ == "__main__":
    main()
