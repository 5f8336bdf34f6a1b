"""A default run's speed beside busy loops, against the best fixed number of threads.

python -m benchmarks.threads [--steps 6] [--rounds 3] [--busy 0 1 2]

Run it on an idle machine, without OMP_NUM_THREADS. Fixed counts above the free cores are left out:
their threads spin for one another, and a step can take minutes.
"""

import argparse
import copy
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager

import torch

from benchmarks.common import machine, make_trainer, random_pixels, table
from gantrain.runs.checkpoint import digest
from gantrain.runtime.configure import configured
from gantrain.runtime.cores import cores
from gantrain.training.trainer import Progress


@contextmanager
def busy_loops(count: int):
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


@contextmanager
def fixed_threads(count: int):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def run(trainer, start, steps: int) -> tuple[float, str]:
    """Steps a second, and the hash of the weights. The first step is not timed."""
    batch, trainer.progress = random_pixels(trainer), Progress()
    trainer.state.load(start)
    trainer.train(batch)
    began = time.perf_counter()
    for _ in range(steps):
        trainer.train(batch)
    return steps / (time.perf_counter() - began), digest(trainer.state.arrays())[:8]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--busy", type=int, nargs="+", default=sorted({0, 1, cores() // 2, cores()})
    )
    options, cpu, rows = parser.parse_args(), torch.device("cpu"), []
    with configured(cpu, deterministic=True):
        trainer = make_trainer(device="cpu", image_size=64, init_from="none")
        start, most = copy.deepcopy(trainer.state.arrays()), torch.get_num_threads()
    for busy in options.busy:
        free = min(most, max(1, cores() - busy))
        counts = sorted({free, *(2**n for n in range(free.bit_length()))})
        speeds, hashes = defaultdict(list), set()
        with busy_loops(busy):
            for _ in range(options.rounds):  # in turns, because a machine's speed wanders
                with configured(cpu, deterministic=True):
                    speed, weights = run(trainer, start, options.steps)
                speeds["default"].append(speed)
                hashes.add(weights)
                for count in counts:
                    with fixed_threads(count):
                        speeds[count].append(run(trainer, start, options.steps)[0])
        medians = {name: statistics.median(values) for name, values in speeds.items()}
        default, best = medians.pop("default"), max(medians, key=medians.get)
        cells = [
            f"{default:.2f}",
            f"{medians[best]:.2f} ({best})",
            f"{default / medians[best]:.0%}",
        ]
        rows.append([busy, *cells, ", ".join(sorted(hashes))])
    header = [
        "Busy loops",
        "Steps a second",
        "Best fixed (threads)",
        "Ratio",
        "Hash of the weights",
    ]
    print(machine(), table(header, rows), sep="\n\n")


if __name__ == "__main__":
    main()
