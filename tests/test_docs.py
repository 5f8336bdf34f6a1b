"""Runs the sh and python blocks of the README and of every page in docs/, and the notebook.

Each page has a folder of its own, in which its blocks run from top to bottom. Their text is parsed
as it stands, and only then are the sizes shrunk; training stops after one step. The folder starts
with ./images (in classes), ./more-images, ./masks, photo.jpg, network.pkl and ./models. Any other
folder that --data names is made. A page may read the run `default` without having trained it.

These are parsed but not run: lines that need several processes or a launcher (tests/loop runs
those), the commands in PARSE_ONLY, and any block on the line after `<!-- parse only -->`.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import gantrain.loop.run
import gantrain.runtime.devices
from gantrain import cli, train
from gantrain.cli import commands
from gantrain.cli.commands import command, flags_of_command, run_command, trains
from gantrain.config.flags import field_name, flags_of
from gantrain.config.size import Size
from gantrain.loop import resolve
from gantrain.runtime import downloads
from tests.foreign import PEER_FILE
from tests.models import draw_classes_and_masks
from tests.support import PATIENCE_SECONDS, SHARED_DATA, draw_pictures, needs_posix, steps_saved

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NVIDIA_FILE = SHARED_DATA / "nvidia" / "network.pkl"

PARSE_ONLY = {"studio": "it serves until Ctrl-C", "doctor": "it takes a minute"}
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
MAX_SEEDS = 16


def shrunk(overrides, limits):
    small = {
        name: min(limit, overrides[name])
        for name, limit in limits.items()
        if isinstance(overrides.get(name), int)
    }
    if isinstance(overrides.get("image_size"), str):
        size = Size.of(overrides["image_size"])
        small["image_size"] = "32x16" if size.width > size.height else "16x32"
    return {**overrides, **small}


@pytest.fixture
def small_world(monkeypatch, backbone, extractor):
    draw_classes_and_masks(Path())
    draw_pictures(Path("more-images"), range(20, 30))
    shutil.copytree(PEER_FILE.parent, "models/faces")
    shutil.copy(PEER_FILE, "models/faces/model_150.pt")
    monkeypatch.syspath_prepend(ROOT)  # for --recipe examples.x:Y

    def cached_weights(repository, *_):
        return extractor if "dinov2" in repository else backbone

    monkeypatch.setattr(downloads, "cached_or_reachable", cached_weights)
    resolved, run_training = resolve._settings, gantrain.loop.run.run_training

    def with_small_defaults(recipe, chosen, *others):
        small = MODEL_LIMITS | {"num_image_tiles": 2, "extractor": "none"}
        if "backbone" in recipe.defaults:
            small["backbone"] = str(backbone)
        return resolved(recipe, {**chosen, **small}, *others)

    def one_step(request, *others):
        given = shrunk(request.given, MODEL_LIMITS | LIMITS)
        if given.get("backbone", "none") != "none":
            given["backbone"] = str(backbone)
        machine = {"max_minutes": 1e-9, "num_workers": 0, "precision": "fp32", "compile": False}
        return run_training(replace(request, given=given | machine), *others)

    cpu = gantrain.runtime.devices.CPU
    monkeypatch.setattr(gantrain.runtime.devices, "usable_devices", lambda _: [cpu])
    monkeypatch.setattr(resolve, "_settings", with_small_defaults)
    monkeypatch.setattr(gantrain.loop.run, "run_training", one_step)
    monkeypatch.setattr(command("demo"), "_PICTURES", 8)
    monkeypatch.setattr(commands, "run_command", run_small)


def is_parse_only(name, overrides):
    several = {"multi_gpus", "world_size", "rank"} & overrides.keys()
    several = several or "," in overrides.get("device", "")
    needs_network = overrides.get("format") == "web"
    return name in PARSE_ONLY or several or needs_network


def run_small(name, values):
    declared = flags_of(command(name).Options)
    if is_parse_only(name, values):
        return
    if trains(name):
        reads = {"load_from", "disc_load_from"} & values.keys()
        for source in map(Path, values.get("data", ())):
            if not source.suffix and not source.is_absolute() and not source.exists():
                shutil.copytree("images", source)
    else:
        reads = "load_from" in declared
        counts = ("interpolation_num_steps", "steps", "num_images", "num_reals")
        if {"time_lapse", "seconds"} & values.keys():
            counts = ()
        values = shrunk({n: LIMITS[n] for n in counts if n in declared} | values, LIMITS)
        values |= {"device": "cpu"} if "device" in values else {}
        values |= {"seconds": 0.2} if "seconds" in values else {}
    if reads and values.get("name", "default") in ("default", ("default",)):
        supply_the_default_run()
    if "seeds" in values:
        values = {**values, "seeds": tuple(seeds[:MAX_SEEDS] for seeds in values["seeds"])}
    run_command(name, values)


def supply_the_default_run():
    while len(steps_saved()) < 4 and (not steps_saved() or Path(".supplied").exists()):
        Path(".supplied").touch()
        train("images", evaluate_every=1)


def blocks_of(page):
    """(marked as parse only, language, text) for each block."""
    pattern = r"(<!-- parse only -->\s*)?^ *```(sh|bash|shell|console|python|py)\n(.*?)^ *```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run_line(line, parse_only=False):
    words = shlex.split(line, comments=True)
    match words:
        case []:
            pass
        case ["make", *arguments]:
            for target in (word for word in arguments if "=" not in word):
                assert f"\n{target}:" in (ROOT / "Makefile").read_text(), line
        case ["pip", "install", *_]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            for extras in re.findall(r"\.\[(.*?)\]", line):
                assert set(extras.split(",")) <= project["optional-dependencies"].keys(), line
        case _ if "gantrain" in words:
            start = words.index("gantrain")
            has_launcher = words[:start] not in ([], ["python", "-m"])
            unrun = mock.patch.object(commands, "run_command")
            with unrun if parse_only or has_launcher else nullcontext():
                assert cli.run(words[start + 1 :]) == 0, line
        case _ if "-m" in words:
            module = words[words.index("-m") + 1]
            assert (ROOT / f"{module.replace('.', '/')}.py").is_file(), line
        case ["python", script, *_]:
            assert (ROOT / script).is_file(), line
        case _:
            assert parse_only, f"Put <!-- parse only --> before the block with: {line}"


@pytest.mark.parametrize("page", [p for p in PAGES if blocks_of(p)], ids=lambda page: page.name)
def test_a_pages_commands_and_snippets_run(page, small_world):
    names = {"__name__": "__main__"}
    for parse_only, language, text in blocks_of(page):
        if "network.pkl" in text:
            parse_only = parse_only or not NVIDIA_FILE.exists()
            if not parse_only:
                shutil.copy(NVIDIA_FILE, ".")
        if "checkpoints/default" in text and not parse_only:
            supply_the_default_run()
        if "onnx" in text or ".mp4" in text:
            for extra in ("onnxscript", "onnxruntime", "av"):
                pytest.importorskip(extra)
        if not language.startswith("py"):
            for line in text.replace("\\\n", " ").splitlines():
                run_line(line, parse_only)
        elif (code := compile(text, str(page), "exec")) and not parse_only:
            exec(code, names)


@pytest.mark.parametrize(
    "line",
    [
        "gantrain --data ./images --multi-gpu",
        "torchrun -m gantrain --batch-size many",
        "make tests",
        'pip install ".[heif]"',
        "python -m benchmarks.nothing",
    ],
)
def test_a_wrong_line_is_caught_even_if_it_is_not_run(line):
    with pytest.raises(AssertionError):
        run_line(line, parse_only=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_in_the_prose_have_those_flags(page):
    """Their values are often placeholders, so only the names are checked."""
    for span in re.findall(r"`gantrain( [^`\n]+)`", page.read_text("utf-8")):
        name = span.split()[0]
        name = "train" if name.startswith("-") else name
        if not name.islower() or ":" in span:  # a placeholder, or a recipe with flags of its own
            continue
        for flag in set(re.findall(r" (--[\w-]+)", span)) - {"--help", "--version"}:
            field_name(flag, flags_of_command(name))


def test_the_cluster_examples_parse():
    script = (ROOT / "docs/cluster/train.sbatch").read_text()
    run_line(re.search(r"^srun .*(?= &)", script, re.MULTILINE)[0])
    manifest = (ROOT / "docs/cluster/pytorchjob.yaml").read_text()
    run_line(re.search(r"command: \[(.*)\]", manifest)[1].replace(",", ""), parse_only=True)


@needs_posix
@pytest.mark.parametrize(
    ("srun", "status", "calls"),
    [
        ("return 3", 3, ""),
        ("kill -USR1 $$; until [ -e told ]; do sleep 0.01; done; echo saved", 0, "saved requeue 7"),
    ],
    ids=["a failure", "the time limit"],
)
def test_the_sbatch_script_requeues_only_after_saving_at_the_time_limit(srun, status, calls):
    slurm = f'srun() {{ {srun}; }}; scancel() {{ touch told; }}; scontrol() {{ echo "$@"; }}'
    script = (ROOT / "docs/cluster/train.sbatch").read_text()
    command = ["bash", "-c", f"SLURM_JOB_ID=7; {slurm}\n{script}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert (done.returncode, done.stdout.split()) == (status, calls.split())


def test_the_notebook_continues_its_run_on_drive_after_a_disconnect(
    small_world, tmp_path, monkeypatch
):
    # As on Colab, what is written to the mounted folder is uploaded only when it is flushed.
    drive, cloud, shown = tmp_path / "drive", tmp_path / "cloud", []
    shutil.make_archive(cloud / "MyDrive/gantrain/images", "zip", tmp_path / "images")

    def mount(place):
        assert Path(place) == drive
        shutil.copytree(cloud, drive)

    def flush_and_unmount():
        shutil.rmtree(cloud)
        drive.rename(cloud)

    colab = SimpleNamespace(drive=SimpleNamespace(mount=mount, flush_and_unmount=flush_and_unmount))
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=shown.append))
    cells = json.loads((ROOT / "notebooks" / "colab.ipynb").read_bytes())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]

    for step in (1, 2):
        machine, names = tmp_path / f"machine_{step}", {}
        machine.mkdir()
        monkeypatch.chdir(machine)
        monkeypatch.setenv("XDG_CACHE_HOME", str(machine))
        for cell in code:
            exec(cell.replace("/content/drive", drive.as_posix()), names)
        assert names["run"].step == step
        assert drive in names["run"].checkpoint.parents and drive in names["run"].grid.parents
        shutil.rmtree(drive)  # the disconnect
    assert [picture.size for picture in shown] == [(32, 32)] * 8
