"""Runs the sh and python blocks of the README and of every page in docs/, and the notebook.

Each page has a folder of its own, in which its blocks run from top to bottom. Their text is parsed
as it stands, and only then are the sizes shrunk. The folder starts with ./images (in classes),
./more-images, ./masks, photo.jpg, network.pkl and ./models. A page may read the run `default`
without having trained it.
"""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import gantrain.loop.run
import gantrain.loop.spawn
import gantrain.runtime.devices
from gantrain import cli, train
from gantrain.cli.commands import COMMANDS, command
from gantrain.config.flags import flags_of
from gantrain.networks.backbone import pretrained
from gantrain.recipes.registry import RECIPES
from gantrain.runtime.cluster import RankInfo
from tests.foreign import PEER_FILE
from tests.models import draw_classes_and_masks
from tests.support import SHARED_DATA, draw_pictures, steps_saved

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NVIDIA_FILE = SHARED_DATA / "nvidia" / "network.pkl"

CANNOT_RUN = {
    "make ": "it installs packages, and runs these very tests or hours of benchmarks",
    "pip install ": "it needs the network, and would change this environment",
}

MODEL_LIMITS = {"image_size": 32, "network_capacity": 4, "fmap_max": 32, "batch_size": 4}
LIMITS = {
    "num_image_tiles": 2,
    "interpolation_num_steps": 2,
    "num_generate": 2,
    "steps": 2,
    "num_images": 8,
    "num_reals": 8,
    "calculate_fid_num_images": 8,
}
MOST_SEEDS = 16


def shrunk(overrides, limits):
    small = {
        name: min(limit, overrides[name]) for name, limit in limits.items() if overrides.get(name)
    }
    return {**overrides, **small}


@pytest.fixture
def small_world(monkeypatch, backbone, extractor):
    draw_classes_and_masks(Path())
    draw_pictures(Path("more-images"), range(20, 30))
    shutil.copytree(PEER_FILE.parent, "models/faces")
    shutil.copy(PEER_FILE, "models/faces/model_150.pt")

    def from_hub(repository, *words):
        return extractor if "dinov2" in repository else backbone

    monkeypatch.setattr(pretrained, "from_hub", from_hub)
    for recipe in RECIPES.values():
        for name, value in (MODEL_LIMITS | {"num_image_tiles": 2, "extractor": "none"}).items():
            monkeypatch.setitem(recipe.defaults, name, value)
    monkeypatch.setitem(RECIPES["fast"].defaults, "backbone", str(backbone))

    # Any devices become one process on the CPU, which stops after a step.
    run_training = gantrain.loop.run.run_training

    def one_step(overrides, *place):
        overrides = shrunk(overrides, MODEL_LIMITS | LIMITS)
        if overrides.get("backbone", "none") != "none":
            overrides["backbone"] = str(backbone)
        machine = {"max_minutes": 1e-9, "num_workers": 0, "precision": "fp32", "compile": False}
        run_training(overrides | machine, RankInfo(), "cpu")

    monkeypatch.setattr(
        gantrain.runtime.devices, "usable_devices", lambda _: [gantrain.runtime.devices.CPU]
    )
    monkeypatch.setattr(gantrain.loop.run, "run_training", one_step)
    monkeypatch.setattr(gantrain.loop.spawn, "spawn", one_step)
    monkeypatch.setattr(command("demo"), "_PICTURES", 8)
    for name in COMMANDS:
        monkeypatch.setattr(command(name), "run", made_small(name, command(name).run))


def made_small(name, run):
    declared = flags_of(command(name).Options)
    trains = name in ("train", "demo")

    def run_small(overrides):
        reads = (
            {"load_from", "disc_load_from"} & set(overrides) if trains else "load_from" in declared
        )
        if reads and overrides.get("name", "default") == "default":
            supply_the_default_run()
        if not trains:
            counts = ("interpolation_num_steps", "steps", "num_images", "num_reals")
            is_loop = "fps" in declared and not overrides.get("time_lapse")
            unsaid = {
                n: LIMITS[n] for n in counts if n in declared and (is_loop or "fps" not in declared)
            }
            overrides = shrunk(unsaid | overrides, LIMITS)
            overrides |= {"device": "cpu"} if "device" in overrides else {}
        if "seeds" in overrides:
            overrides["seeds"] = tuple(seeds[:MOST_SEEDS] for seeds in overrides["seeds"])
        run(overrides)

    return run_small


def supply_the_default_run():
    while len(steps_saved()) < 4 and (not steps_saved() or Path(".supplied").exists()):
        Path(".supplied").touch()
        train("images", evaluate_every=1)


def blocks_of(page):
    pattern = r"^ *```(sh|bash|shell|console|python|py)\n(.*?)^ *```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run_line(line):
    words = shlex.split(line, comments=True)
    if not words or line.strip().startswith(tuple(CANNOT_RUN)):
        return
    words = words[2:] if words[:2] == ["python", "-m"] else words
    assert words[0] == "gantrain", f"Only gantrain is run. Add this to CANNOT_RUN: {line}"
    assert cli.run(words[1:]) == 0, line


@pytest.mark.parametrize("page", [p for p in PAGES if blocks_of(p)], ids=lambda page: page.name)
def test_a_pages_commands_and_snippets_run(page, small_world):
    names = {"__name__": "__main__"}
    for language, text in blocks_of(page):
        if "checkpoints/default" in text:
            supply_the_default_run()
        if "network.pkl" in text:
            if not NVIDIA_FILE.exists():
                pytest.skip("the rest needs ../shared/data")
            shutil.copy(NVIDIA_FILE, ".")
        if "onnx" in text or ".mp4" in text:
            for extra in ("onnxscript", "onnxruntime", "av"):
                pytest.importorskip(extra)
        if language.startswith("py"):
            exec(compile(text, str(page), "exec"), names)
        else:
            for line in text.replace("\\\n", " ").splitlines():
                run_line(line)


def test_every_line_that_cannot_run_is_still_in_the_docs():
    lines = [line for page in PAGES for _, text in blocks_of(page) for line in text.splitlines()]
    assert [start for start in CANNOT_RUN if not any(x.startswith(start) for x in lines)] == []


def test_the_notebook_continues_its_run_on_drive_after_a_disconnect(
    small_world, tmp_path, monkeypatch
):
    drive, shown = tmp_path / "drive", []

    def mount(place):
        assert Path(place) == drive
        shutil.make_archive(drive / "MyDrive/gantrain/images", "zip", tmp_path / "images")

    colab = SimpleNamespace(drive=SimpleNamespace(mount=mount))
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=shown.append))
    cells = json.loads((ROOT / "notebooks" / "colab.ipynb").read_bytes())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]

    for step in (1, 2):
        machine, names = tmp_path / f"machine_{step}", {}  # Only Drive outlives a disconnect.
        machine.mkdir()
        monkeypatch.chdir(machine)
        monkeypatch.setenv("XDG_CACHE_HOME", str(machine))
        for cell in code:
            exec(cell.replace("/content/drive", drive.as_posix()), names)
        assert names["run"].step == step
        assert drive in names["run"].checkpoint.parents and drive in names["run"].grid.parents
    assert [picture.size for picture in shown] == [(32, 32)] * 8
