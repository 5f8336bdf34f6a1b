"""Images a second and peak memory at 64 px, against the plain path and stylegan2_pytorch; and the
time that a run takes to start.

python -m benchmarks.speed --data DIR [--yardstick DIR --peer-python PYTHON]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from benchmarks.common import machine, make_trainer, random_pixels, table

STEPS = 16  # one whole cycle of the lazy penalties
# Augmentation is on, as it is in most of a long run. The peer's runner sets the same probability.
STYLEGAN2 = {"recipe": "stylegan2", "aug_prob": 0.25}
CASES = {
    "`fast`": {},
    "`fast`, plain path": {"plain": True, "precision": "fp32"},
    "`stylegan2`": STYLEGAN2,
    "`stylegan2`, fp32": STYLEGAN2 | {"precision": "fp32"},
    "`stylegan2`, plain path": STYLEGAN2 | {"plain": True, "precision": "fp32"},
}
COUNT_PEER = """
import runpy, sys
runpy.run_path(sys.argv[1])["allow_cpu"]()
from stylegan2_pytorch.stylegan2_pytorch import StyleGAN2
gan = StyleGAN2(int(sys.argv[2]))
print(sum(p.numel() for net in (gan.S, gan.G, gan.D) for p in net.parameters()))
"""


def last_line(*command) -> str:
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout.splitlines()[-1]


def measure(plain: bool = False, steps: int = STEPS, **overrides) -> dict:
    """Run in a process of its own, for its peak memory and an untouched allocator."""
    import torch

    from benchmarks.reference import plain_path

    with plain_path() if plain else nullcontext():
        trainer = make_trainer(**overrides)
        pixels, on_cuda = random_pixels(trainer), trainer.device.type == "cuda"
        # On CUDA, each kind of step is warmed up, captured and checked before it is replayed.
        for _ in range(3 * STEPS if on_cuda else 1):
            trainer.train(pixels)
        began = time.perf_counter()
        for _ in range(steps):
            trainer.train(pixels)
    networks = (trainer.generator, trainer.discriminator)
    return {
        "images_per_second": steps * len(pixels.pixels) / (time.perf_counter() - began),
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "parameters": sum(p.numel() for network in networks for p in network.parameters()),
        "precision": trainer.precision,
        "graphs": trainer.graph_status,
        "peak_gpu_mb": torch.cuda.max_memory_allocated() >> 20 if on_cuda else 0,
    }


def measure_peer(arguments) -> dict | None:
    runner = arguments.yardstick / "run_peer.py"
    if not arguments.peer_python or not runner.exists():
        print("stylegan2_pytorch is skipped: it needs --peer-python, and run_peer.py.\n")
        return None
    with tempfile.TemporaryDirectory() as out:
        flags = ["--image-size", arguments.image_size, "--seconds", 1, "--samples", 0]
        result = last_line(arguments.peer_python, runner, "stylegan2", arguments.data, out, *flags)
    count = last_line(arguments.peer_python, "-c", COUNT_PEER, runner, arguments.image_size)
    return json.loads(result) | {"parameters": int(count), "precision": "fp32"}


def steps(arguments) -> str:
    results = {}
    for name, case in CASES.items():
        if name.endswith("fp32") and results["`stylegan2`"]["precision"] == "fp32":
            continue
        overrides = case | {"image_size": arguments.image_size}
        if arguments.compile and "plain" not in case:
            overrides["compile"] = True
        program = f"import json, benchmarks.speed as s; print(json.dumps(s.measure(**{overrides})))"
        results[name] = json.loads(last_line(sys.executable, "-c", program))
    if peer := measure_peer(arguments):
        results["stylegan2_pytorch"] = peer
    rows = [
        [
            *(name, result["precision"], f"{result['images_per_second']:.1f}"),
            *(f"{result['peak_rss_mb'] / 1000:.2f} GB", f"{result['parameters'] / 1e6:.1f} M"),
        ]
        for name, result in results.items()
    ]
    header = ["Precision", "Images a second", "Peak memory", "Trained parameters"]
    return table([f"{arguments.image_size} px, batch 16", *header], rows)


def shapes(arguments) -> str:
    """A step's cost at other sizes. They take turns, so that a noisy machine treats them alike."""
    rows = []
    for recipe in ("fast", "stylegan2"):
        trainers = {
            size: make_trainer(recipe=recipe, image_size=size) for size in (128, "128x64", 64)
        }
        seconds = {size: [] for size in trainers}
        for _ in range(4):
            for size, trainer in trainers.items():
                trainer.progress.step, began = 1, time.process_time()
                trainer.train(random_pixels(trainer))
                seconds[size].append(time.process_time() - began)
        rows.append(
            [f"`{recipe}`", *(f"{min(x) / min(seconds[128]):.2f}" for x in seconds.values())]
        )
    return table(["A plain step's CPU time", "128x128", "128x64", "64x64"], rows)


def start_up(arguments) -> str:
    def seconds_of(*words) -> float:
        began = time.perf_counter()
        last_line(sys.executable, *words)
        return time.perf_counter() - began

    with tempfile.TemporaryDirectory() as scratch:
        run = [
            *("-m", "gantrain", "--data", arguments.data, "--image-size", arguments.image_size),
            *(
                "--num-train-steps",
                0,
                "--models-dir",
                f"{scratch}/a",
                "--results-dir",
                f"{scratch}/b",
            ),
        ]
        seconds_of(*run)
        imports = min(seconds_of("-c", "import torch, timm; print(0)") for _ in range(2))
        resuming = min(seconds_of(*run) for _ in range(2))
    rows = [["Importing torch and timm", f"{imports:.1f} s"], ["Resuming", f"{resuming:.1f} s"]]
    return table(["Start-up with a warm cache", "Time"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (steps, shapes, start_up)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--yardstick", type=Path, default=Path())
    parser.add_argument("--peer-python", help="a Python that has the peers installed")
    parser.add_argument("--image-size", type=int, default=64)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    print(machine(), end="\n\n")
    for name in [arguments.only] if arguments.only else parts:
        print(parts[name](arguments), flush=True)


if __name__ == "__main__":
    main()
