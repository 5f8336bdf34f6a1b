"""The first pass over large JPEGs, many pictures and containers; and waiting for data.

python -m benchmarks.data
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from benchmarks.common import machine, make_trainer, table
from gantrain.config.settings import Settings
from gantrain.data.loader import open_loader

# In a process of its own, for its peak memory.
OPEN_DATA = """
import json, os, re, sys, time
from gantrain.config.settings import Settings
from gantrain.data.loader import open_loader
began, cpu_before = time.perf_counter(), sum(os.times()[:4])
with open_loader(Settings(**json.loads(sys.argv[1]))):
    peak_kb = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    cpu_seconds = sum(os.times()[:4]) - cpu_before
    print(json.dumps([time.perf_counter() - began, cpu_seconds, int(peak_kb) / 1000]))
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # with the workers'
    peak_mb: float  # without the workers'


def open_data(data: Path, cache: Path, **settings) -> Cost:
    overrides = json.dumps({"data": [str(data)], "cache_dir": str(cache), **settings})
    return Cost(*json.loads(subprocess.check_output([sys.executable, "-c", OPEN_DATA, overrides])))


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
        seconds[name] = open_data(scratch / "large", scratch / name, num_workers=workers).seconds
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
        times = [
            f"{first.seconds:.1f} s",
            f"{second.seconds:.2f} s ({second.seconds / first.seconds:.1%})",
        ]
        rows.append([f"{count:,}", *times, f"{max(first.peak_mb, second.peak_mb):.0f} MB"])
    return table(["JPEGs of 128 px, to 64 px", "First pass", "Second start", "Peak memory"], rows)


def containers(scratch: Path, count: int) -> str:
    """The same pictures as PNG files, as those files' bytes in Parquet, and as one array."""
    import pyarrow.parquet

    rng, files = np.random.default_rng(0), []
    stack = np.lib.format.open_memmap(scratch / "stack.npy", "w+", np.uint8, (count, 32, 32, 3))
    for index in range(count):
        image = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).resize((32, 32))
        stack[index], content = np.asarray(image), io.BytesIO()
        image.save(content, "PNG", compress_level=1)
        files.append({"bytes": content.getvalue(), "path": f"{index}.png"})
        path = scratch / "folder" / str(index % 10) / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.getvalue())
    stack.flush()
    columns = pyarrow.table({"image": files, "label": np.arange(count) % 10})
    pyarrow.parquet.write_table(columns, scratch / "train.parquet", row_group_size=100)

    rows = []
    for name in ("folder", "train.parquet", "stack.npy"):
        first, second = (open_data(scratch / name, scratch / "cache", image_size=32) for _ in "12")
        times = (first.seconds, first.cpu_seconds, second.cpu_seconds)
        rows.append([name, *(f"{seconds:.1f} s" for seconds in times), f"{first.peak_mb:.0f} MB"])
    header = ["First pass", "Its CPU time", "Second start, CPU time", "Peak memory"]
    return table([f"{count:,} pictures of 32 px", *header], rows)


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
        waited, step = np.mean(moments[3:], 0)
        rows.append(
            [name, f"{1000 * step:.0f} ms", f"{1000 * waited:.2f} ms ({waited / step:.2%})"]
        )
    return table(["`fast` at 64 px, from 640 x 480 JPEGs", "A step", "Waiting for data"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (large_jpegs, growth, containers, waiting)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--count", type=int, default=100_000, help="pictures in each container")
    arguments = parser.parse_args()
    only = arguments.only
    parts["containers"] = partial(containers, count=arguments.count)
    print(machine(), end="\n\n")
    for name in [only] if only else parts:
        with tempfile.TemporaryDirectory() as scratch:
            print(parts[name](Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
