import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pytest
import safetensors.numpy
from PIL import Image

from gantrain.config.settings import Settings
from gantrain.data.loader import open_loader
from gantrain.inference.sampler import Sampler
from gantrain.runs import checkpoint
from gantrain.runs.checkpoints import Checkpoints

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
FAULTY = Path(__file__).with_name("faulty.py")
PATIENCE_SECONDS = 180  # Only a hang takes this long.

needs_shared_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="needs ../shared/data")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and files")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err


def draw_picture(seed, size=(48, 40), mode="RGB"):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, len(mode)), np.uint8)
    return Image.frombytes(mode, (4, 4), coarse.tobytes()).resize(size, Image.Resampling.BICUBIC)


def draw_pictures(folder, seeds, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        draw_picture(seed, **options).save(folder / f"{seed}.png")
    return folder


def draw_classes(folder, names=("daisy", "roses", "tulips")):
    for number, name in enumerate(names):
        draw_pictures(folder / name, range(3 * number, 3 * number + 3))
    return folder


def draw_maps(pictures, folder=Path("maps")):
    """A grey map for each picture, all in one folder."""
    return draw_pictures(folder, [int(path.stem) for path in pictures.rglob("*.png")], mode="L")


def catalog_of(*sources, **options):
    options = {"image_size": 32, "num_workers": 0} | options
    with open_loader(Settings(data=tuple(map(str, sources)), **options)) as loader:
        return loader.catalog


def contents(catalog):
    return [catalog.pixels(index) for index in range(len(catalog))]


def checkpoints_of(name="default", root="checkpoints"):
    return Checkpoints(Path(root) / name)


def saved(name="default", number=None, root="checkpoints"):
    return checkpoints_of(name, root).load(number).checkpoint


def sampler_of(saved, **options):
    return Sampler.load(saved, **options)


def steps_saved(name="default", root="checkpoints"):
    run = checkpoints_of(name, root)
    return [checkpoint.read(run.path(number)).header.step for number in run.numbers()]


def differing(one, other):
    """The names of the arrays that are not the same, bit for bit."""
    one, other = (getattr(side, "arrays", side) for side in (one, other))
    assert one and one.keys() == other.keys()
    return [name for name in one if one[name].tobytes() != other[name].tobytes()]


def log_rows(name="default"):
    lines = Path("samples", name, "log.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def files_under(*folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


def rewrite_metadata(path, **entries):
    with safetensors.safe_open(path, "np") as opened:
        metadata = opened.metadata() | entries
    arrays = safetensors.numpy.load(path.read_bytes())
    path.write_bytes(safetensors.numpy.save(arrays, metadata))


def wait_until(condition, what, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Process:
    """A real process, whose output can be watched while it runs."""

    def __init__(self, command, log, environment, folder):
        self.log = log
        self._seen = set()
        with log.open("wb") as file:
            self.popen = subprocess.Popen(
                [sys.executable, *map(str, command)],
                stdout=file,
                stderr=file,
                env=os.environ | {name: str(value) for name, value in environment.items()},
                cwd=folder,
                start_new_session=True,
            )
        self._root = psutil.Process(self.popen.pid)

    @property
    def text(self):
        return self.log.read_text()

    def wait_for(self, pattern):
        def found():
            has_ended = self.popen.poll() is not None
            match = re.search(pattern, self.text)
            assert match or not has_ended, self.text
            return match

        return wait_until(found, pattern)

    def rank_pid(self, rank):
        return int(self.wait_for(rf"{rank + 1}/\d+ process initialized \(pid (\d+)")[1])

    def family(self):
        """This process and its descendants, including any that were seen before it died."""
        with suppress(psutil.NoSuchProcess):
            self._seen |= {self._root, *self._root.children(recursive=True)}
        return self._seen

    def kill_family(self):
        for member in self.family():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.popen.wait()

    def finish(self, status=0):
        assert self.popen.wait(PATIENCE_SECONDS) == status, self.text
        return self.text


class Processes:
    """Starts processes, and leaves none behind."""

    def __init__(self, folder):
        self._folder, self._started = folder, []

    def python(self, *command, folder=".", **environment):
        Path(folder).mkdir(exist_ok=True)
        log = self._folder / f"process_{len(self._started)}.txt"
        self._started.append(Process(command, log, environment, folder))
        return self._started[-1]

    def gantrain(self, *words, fault=None, **options):
        if fault:
            return self.python(FAULTY, *words, FAULT=fault, **options)
        return self.python("-m", "gantrain", *words, **options)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        for process in self._started:
            process.kill_family()
