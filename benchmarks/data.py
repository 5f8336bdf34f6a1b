"""The first pass over large JPEGs, growth with the number of pictures, and waiting for data.

python -m benchmarks.data
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.common import machine, make_trainer, table
from gantrain.config.settings import Settings
from gantrain.data.loader import open_loader

# In a process of its own, for its peak memory. Mapped pixels are not read, so don't count.
OPEN_DATA = """
import json, re, sys, time
from gantrain.config.settings import Settings
from gantrain.data.loader import open_loader
began = time.perf_counter()
with open_loader(Settings(**json.loads(sys.argv[1]))):
    peak_kb = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(json.dumps([time.perf_counter() - began, int(peak_kb) / 1000]))
"""


def open_data(folder: Path, cache: Path, **settings) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    overrides = json.dumps({"data": [str(folder)], "cache_dir": str(cache), **settings})
    return json.loads(subprocess.check_output([sys.executable, "-c", OPEN_DATA, overrides]))


def write_photographs(folder: Path, count: int, size: tuple[int, int]) -> None:
    """JPEGs with detail at every scale, as photographs have: about 3 MB at 12 megapixels."""
    rng, samples = np.random.default_rng(0), np.full((size[1], size[0], 3), 128, np.float32)
    for reduction, strength in ((1, 4), (4, 6), (16, 12), (64, 30)):
        shape = (-(-size[1] // reduction), -(-size[0] // reduction), 3)
        layer = Image.fromarray(rng.normal(128, strength, shape).clip(0, 255).astype(np.uint8))
        samples += np.asarray(layer.resize(size, Image.Resampling.BICUBIC)) - np.float32(128)
    content = io.BytesIO()
    Image.fromarray(samples.clip(0, 255).astype(np.uint8)).save(content, "JPEG", quality=90)
    for index in range(count):
        path = folder / str(index // 1000) / f"IMG_{index:06d}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.getvalue() + str(index).encode())


def large_jpegs(scratch: Path) -> str:
    write_photographs(scratch / "large", count := 100, (4000, 3000))
    paths = sorted((scratch / "large").rglob("*.jpg"))
    began = time.perf_counter()
    for path in paths:
        ImageOps.fit(Image.open(path).convert("RGB"), (128, 128), Image.Resampling.LANCZOS)
    seconds = {"Pillow: open and resize": time.perf_counter() - began}
    for name, workers in (("gantrain, one worker", 1), ("gantrain, default", None)):
        seconds[name], _ = open_data(scratch / "large", scratch / name, num_workers=workers)
    plain = next(iter(seconds.values()))
    title = (
        f"{count} JPEGs of 12 megapixels, {paths[0].stat().st_size / 1e6:.1f} MB each, to 128 px"
    )
    rows = [[name, f"{count / s:.1f}", f"{plain / s:.1f}"] for name, s in seconds.items()]
    return table([title, "Pictures a second", "Times Pillow"], rows)


def growth(scratch: Path) -> str:
    rows = []
    for count in (10_000, 100_000):
        folder = scratch / str(count)
        write_photographs(folder, count, (128, 128))
        first, second = (open_data(folder, scratch / "cache", image_size=64) for _ in range(2))
        times = [f"{first[0]:.1f} s", f"{second[0]:.2f} s ({second[0] / first[0]:.1%})"]
        rows.append([f"{count:,}", *times, f"{max(first[1], second[1]):.0f} MB"])
    return table(["JPEGs of 128 px, to 64 px", "First pass", "Second start", "Peak memory"], rows)


def waiting(scratch: Path) -> str:
    write_photographs(scratch / "medium", 400, (640, 480))
    trainer, rows = make_trainer(image_size=64), []
    for name, cache_gb in (("cached", 1), ("streamed", 0)):
        place = {"data": (str(scratch / "medium"),), "cache_dir": str(scratch / name)}
        with open_loader(Settings(image_size=64, cache_gb=cache_gb, **place)) as loader:
            moments = []
            for step in range(33):
                began = time.perf_counter()
                pixels = loader.batch(range(16 * step, 16 * step + 16))
                loaded = time.perf_counter()
                trainer.train(pixels)
                moments.append((loaded - began, time.perf_counter() - began))
        waited, whole = np.mean(moments[3:], 0)
        rows.append(
            [name, f"{1000 * whole:.0f} ms", f"{1000 * waited:.2f} ms ({waited / whole:.2%})"]
        )
    return table(["`fast` at 64 px, from 640 x 480 JPEGs", "A step", "Waiting for data"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (large_jpegs, growth, waiting)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    print(machine(), end="\n\n")
    for name in [only] if only else parts:
        with tempfile.TemporaryDirectory() as scratch:
            print(parts[name](Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
