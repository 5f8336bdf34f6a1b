"""How a run starts, decided from headers alone: nothing here builds a network."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import gantrain
from gantrain.config.flags import MODEL, TRAINING
from gantrain.config.machine import Machine
from gantrain.data.labels.classes import DIGESTS
from gantrain.errors import UsageError, as_flags, spell
from gantrain.loop import restart
from gantrain.loop.plan import plan_start
from gantrain.loop.request import TrainRequest
from gantrain.loop.resolve import for_new_run, new_recipe
from gantrain.runs.checkpoint import Checkpoint, Header
from gantrain.runs.checkpoints import Checkpoints
from gantrain.runs.folder import RunFolder
from tests.cli.test_cli import parsed
from tests.support import files_under


def write(name, step, *, trained=True, applied=None, **keywords):
    request = TrainRequest.parse(data="/pictures", recipe="r3gan", **keywords)
    settings = for_new_run(request, Machine())[1].of_kind(MODEL, TRAINING)
    run = Checkpoints(Path("checkpoints", name))
    run.folder.mkdir(parents=True, exist_ok=True)
    header = Header(
        step=step,
        images_seen=0,
        seconds=0,
        rollbacks=0,
        micro_batch_limit=None,
        classes=[],
        data_fingerprint={},
        events=[],
        applied_once=applied or {},
        parent=max(run.numbers(), default=None),
        settings=settings,
        architecture={"generator": {"size": settings["image_size"]}},
    )
    arrays = {"discriminator.weight": np.zeros(1)} | ({DIGESTS: np.zeros(1)} if trained else {})
    run.write(Checkpoint(header, arrays))


@pytest.fixture(autouse=True)
def _runs():
    write("default", 0, seed=1, save_every=10)
    write("default", 5, seed=2, save_every=20)
    write("imported", 0, trained=False, seed=3, learning_rate=0.5, image_size=32)


def plan(line, ranks=1):
    request = TrainRequest(parsed(line))
    return plan_start(request, RunFolder(request.invocation), Machine(ranks=ranks))


def facts(decided):
    sources = {name: getattr(decided, name) for name in ("resumed", "pretrained", "donor")}
    return (
        vars(decided.settings)
        | {name: source and source.path.stem for name, source in sources.items()}
        | {"is_new": decided.is_new, "old_name": decided.old_name, "once": list(decided.once)}
        | {"moves": {name: path.as_posix() for name, path in decided.moves.items()}}
    )


OLD = "checkpoints/default-old-1/model_0.safetensors"
CASES = {
    "--name other --data /x": {"is_new": True, "resumed": None, "old_name": None, "recipe": "fast"},
    "--name other --data /x --no-const": {"recipe": "stylegan2"},
    "": {"is_new": False, "resumed": "model_1", "once": [], "seed": 2, "data": ("/pictures",)},
    "--seed 9 --init-from gone": {"resumed": "model_1", "pretrained": None, "seed": 9},
    "--load-from 0": {"resumed": "model_0", "once": ["load_from"], "seed": 1, "save_every": 20},
    "--disc-load-from 0": {"resumed": "model_1", "donor": "model_0", "moves": {}},
    "--new --data /x": {"is_new": True, "resumed": None, "old_name": "default-old-1", "seed": 42},
    "--new --data /x --disc-load-from 0": {"donor": "model_0", "moves": {"disc_load_from": OLD}},
    "--name imported --data /x --image-size 64": {
        "is_new": False,
        "resumed": None,
        "pretrained": "model_0",
        "learning_rate": 0.5,
        "seed": 42,
        "image_size": 64,
    },
    "--name other --load-from checkpoints/default/model_0.safetensors": {
        "is_new": True,
        "resumed": "model_0",
        "save_every": 10,
    },
}


@pytest.mark.parametrize("line", CASES)
def test_what_is_decided(line):
    before = files_under(".")
    decided = facts(plan(line))
    assert {name: decided[name] for name in CASES[line]} == CASES[line]
    assert files_under(".") == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--fmap-max 8", "and cannot change to 8"),
        ("--image-size 64", "--image-size 64 --name default-64 --init-from checkpoints/default`"),
        ("--recipe fast", "has --recipe r3gan"),
        ("--guides maps", "started without --guides"),
        ("--name imported --data /x --fmap-max 8", "do not fit: they have --fmap-max"),
        ("--load-from checkpoints/imported/model_0.safetensors", "it has --image-size 32"),
        ("--load-from 7", "There is no checkpoint 7"),
        ("--load-from 0 --init-from x", "Pass one of them"),
        ("--new", "Say where the pictures are"),
    ],
)
def test_what_is_refused(line, message):
    with pytest.raises(UsageError) as caught:
        plan(line)
    assert message in spell(caught.value.message, as_flags)


def test_an_unfinished_command_does_not_apply_its_flags_again():
    line = "--load-from 0"
    first = plan(line)
    write("default", 0, applied=first.applied_once)
    assert plan(line).once
    restart.mark_unfinished(RunFolder(first.settings), first.applied_once)
    assert not plan(line).once and plan(line).needs_same_data
    assert plan(f"{line} --seed 1").once


class Plain(gantrain.Recipe):
    pass


def test_a_batch_that_was_not_given_suits_the_process_count():
    write("sixteen", 0, batch_size=16)
    resumed = [plan("--name sixteen", ranks).settings.batch_size for ranks in (1, 3, 8, 64)]
    assert resumed == [16, 15, 16, 128]
    new = [new_recipe(Machine(ranks=n), recipe=Plain).settings for n in (1, 2, 3, 8)]
    assert [settings.batch_size for settings in new] == [16, 16, 24, 64]


class ByMachine(gantrain.Recipe):
    @dataclass(frozen=True, kw_only=True)
    class Settings(gantrain.Settings):
        large: bool = gantrain.flag(False, kind="model")

    @classmethod
    def new_run_defaults(cls, settings, machine):
        return {
            "large": machine.memory_bytes > 1e9,
            "batch_size": 100 if settings.large else 20,
            "learning_rate": settings.batch_size / 1000,
        }


@pytest.mark.parametrize(
    ("machine", "keywords", "expected"),
    [
        (Machine(), {}, (False, 20, 0.02)),
        (Machine("cuda", 2e9, 3), {}, (True, 99, 0.099)),
        (Machine("cuda", 2e9), {"large": False}, (False, 20, 0.02)),
        (Machine("cuda", 2e9), {"batch_size": 4}, (True, 4, 0.004)),
    ],
)
def test_a_new_runs_defaults_follow_the_machine_and_each_other(machine, keywords, expected):
    settings = new_recipe(machine, recipe=ByMachine, **keywords).settings
    assert (settings.large, settings.batch_size, settings.learning_rate) == expected
    assert ("large" in settings.given) == ("large" in keywords)


def test_planning_imports_no_torch(processes):
    program = (
        "import sys; from gantrain.loop.plan import *;"
        "request = TrainRequest.parse(disc_load_from=0);"
        "assert plan_start(request, RunFolder(request.invocation), Machine()).donor;"
        "assert 'torch' not in sys.modules"
    )
    processes.python("-c", program).finish()
