"""Scores, warnings and TensorBoard, as a run goes on."""

import os
import shutil
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from gantrain.evaluation import extractors
from gantrain.evaluation.evaluator import Evaluator
from gantrain.evaluation.results import Evaluation
from gantrain.loop.callbacks import scoring
from gantrain.loop.callbacks.time_budget import TimeBudget
from gantrain.networks.base import Generator
from gantrain.reporting import advice
from gantrain.runs import scores
from gantrain.runs.history import History
from gantrain.training.trainer import Trainer
from tests.scoring_support import give_scores, score_rows
from tests.support import differing, draw_pictures, needs_posix, saved

WARNINGS = {
    "collapse": "have collapsed",
    "won": "has won",
    "memorising": "is memorising",
    "decline": "getting worse since checkpoint",
    "copying": "copy the data",
}


def warnings_in(text):
    return {kind for kind, words in WARNINGS.items() if words in text}


@pytest.fixture(autouse=True)
def _no_charts(monkeypatch):
    """They are slow to draw, and the report's own tests look at them."""
    monkeypatch.setattr("gantrain.reporting.report.chart", lambda *_, **__: b"")


@pytest.fixture
def scored(train, extractor):
    def run(steps, *words, status=0):
        few = "--calculate-fid-num-images", 8, "--num-image-tiles", 2
        return train(steps, "--extractor", extractor, *few, *words, status=status)

    return run


def test_full_scores_come_when_asked_for_and_change_no_weight(scored):
    text = scored(4, "--calculate-fid-every", 2).out
    assert [(row["step"], row["fake_count"]) for row in score_rows()] == [(2, 8), (4, 8)]
    assert "Checkpoint 1: fd" in text and Path("samples/default/nearest_2.png").is_file()
    scored(4, "--name", "unscored", "--extractor", "none")
    assert differing(saved(), saved("unscored")) == [] and score_rows("unscored") == []


@pytest.mark.parametrize(("seconds", "steps"), [(0, [2]), (10, [2]), (1e6, [1, 2])])
def test_speed_decides_which_checkpoints_are_scored_but_not_the_count(
    seconds, steps, train, extractor, monkeypatch
):
    monkeypatch.setattr(TimeBudget, "earn", lambda self, _: setattr(self, "seconds", seconds))
    monkeypatch.setattr(Evaluator, "seconds_per_picture", lambda *_: 1.0)
    monkeypatch.setattr(scores, "QUICK_SAMPLES", 12)
    monkeypatch.setattr(scoring, "hold_runoff", lambda *_: False)
    train(2, "--save-every", 1, "--extractor", extractor)
    assert [(row["step"], row["fake_count"]) for row in score_rows()] == [(s, 12) for s in steps]


def test_the_last_checkpoint_is_scored_once_so_best_works(scored, gantrain):
    scored(100, "--max-minutes", 1e-9)
    scored(1)
    assert [row["checkpoint"] for row in score_rows()] == [1]
    assert "model_1" in gantrain("info", "--load-from", "best").out.splitlines()[0]


@needs_posix
@pytest.mark.parametrize(("name", "steps"), [("SIGINT", [1]), ("SIGTERM", [])])
def test_a_score_that_a_signal_skipped_is_made_up(scored, monkeypatch, name, steps):
    number, step = getattr(signal, name), Trainer.train
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "train", lambda *a, **k: os.kill(os.getpid(), number) or step(*a, **k)
        )
        scored(2, "--calculate-fid-every", 1, status=128 + number)
    assert [row["step"] for row in score_rows()] == steps
    scored(2)
    assert [row["step"] for row in score_rows()] == [1, 2]


@pytest.fixture
def with_distances(monkeypatch):
    """The next scores get these fds, in order."""

    def plant(*distances):
        remaining, score = iter(distances), Evaluation._score
        monkeypatch.setattr(Evaluation, "_score", lambda *a: replace(score(*a), fd=next(remaining)))

    return plant


@pytest.mark.parametrize(
    ("flag", "value", "last_step"), [("--patience", 2, 5), ("--target-fd", 20, 3)]
)
def test_stopping_early(scored, with_distances, flag, value, last_step):
    with_distances(30.0, 35.0, 20.0, 20.0, 25.0, 10.0)
    scored(2, "--save-every", 1, flag, value)
    assert "Stopped early" in scored(6).out and saved().header.step == last_step
    assert "Nothing ran" in scored(6).out and saved().header.step == last_step
    scored(last_step + 1, flag, "none")
    assert saved().header.step == last_step + 1


def test_stopping_early_needs_an_extractor(train):
    assert "needs scores" in train(1, "--patience", 1, "--extractor", "none", status=2).err
    assert not Path("checkpoints/default").exists()


def test_a_time_budget_is_earned_by_training_and_spent_by_the_clock(monkeypatch):
    budget = TimeBudget(0.05)
    budget.earn(100)
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", iter([10, 17]).__next__)
        with budget.spending():
            pass
    assert budget.seconds == -2


def test_unavailable_weights_are_mentioned_once_and_training_goes_on(scored):
    text = scored(3, "--extractor", "dinov2", "--calculate-fid-every", 1).err
    assert text.count("goes on without scores") == 1 and saved().header.step == 3


def test_running_out_of_memory_ends_the_scores_and_not_the_run(scored, monkeypatch):
    def features(*_):
        raise MemoryError

    monkeypatch.setattr(extractors.Extractor, "features", features)
    assert scored(2, "--calculate-fid-every", 1).err.count("Memory ran out") == 1
    assert saved().header.step == 2


def test_clear_fid_cache_makes_a_run_compute_the_real_features_again(scored, looked_at):
    scored(1, "--calculate-fid-every", 1)
    looked_at.clear()
    scored(2)
    assert len(looked_at) == 8
    scored(3, "--clear-fid-cache")
    assert len(looked_at) == 8 + 18


@needs_posix
def test_other_ranks_wait_out_a_score_that_takes_longer_than_the_timeout(
    processes, tiny, extractor
):
    flags = "--extractor", extractor, "--calculate-fid-every", 1, "--calculate-fid-num-images", 4
    more = "--world-size", 2, "--dist-timeout", 12, "--num-train-steps", 2
    processes.gantrain(*tiny, *flags, *more, fault="score slowly:0:1").finish()
    assert [row["step"] for row in score_rows()] == [1, 2]


@pytest.fixture
def _short_warmup(monkeypatch):
    for module in (advice, scoring):
        monkeypatch.setattr(module, "WARMUP_IMAGES", 40)
    monkeypatch.setattr(advice, "_RECENT_IMAGES", 20)


@pytest.mark.usefixtures("_short_warmup")
class TestWarnings:
    def test_a_healthy_run_gets_none(self, scored):
        # To the untrained extractor, ten pictures are nearer to their mean than to each other.
        data = draw_pictures(Path("many"), range(64))
        outcome = scored(20, "--data", data, "--calculate-fid-num-images", 64, "--log-every", 1)
        assert score_rows() and warnings_in(outcome.text) == set()

    def test_a_generator_that_ignores_its_latent(self, scored, monkeypatch):
        original = Generator.forward
        monkeypatch.setattr(Generator, "forward", lambda g, z, *rest: original(g, z * 0, *rest))
        text = scored(2, "--calculate-fid-every", 1).err
        assert text.count(WARNINGS["collapse"]) == 1

    def test_a_generator_that_cannot_keep_up(self, scored):
        lopsided = "--learning-rate", 1e-7, "--ttur-mult", 1e5, "--aug-prob", 0
        assert "won" in warnings_in(scored(50, *lopsided, "--log-every", 1).err)

    def test_a_discriminator_that_knows_every_real_picture(self, scored, pictures, monkeypatch):
        monkeypatch.setattr(advice, "_WON_LOSS", {})
        flags = "--data", pictures / "0.png", "--ttur-mult", 1e4, "--aug-prob", 0, "--log-every", 1
        assert "memorising" in warnings_in(scored(50, *flags, "--learning-rate", 1e-7).err)

    def test_samples_that_are_the_data(self, scored, gantrain):
        scored(1, "--name", "source")
        gantrain("generate", "--name", "source", "--seeds", "0-7", "--trunc-psi", 1, "--out", "own")
        flags = "--data", "own", "--learning-rate", 1e-9, "--calculate-fid-every", 1
        text = scored(1, "--init-from", "checkpoints/source/model_1.safetensors", *flags).err
        assert warnings_in(text) == {"copying"}


@pytest.mark.parametrize(
    ("distances", "status", "warnings"),
    [
        ([40, 30, 20, 10], "3 is the best, at step 3. Training ended before", set()),
        ([40, 20, 21, 20.5], "1 is the best, at step 1. The score had levelled", set()),
        ([40, 20, 19, 30], "2 is the best, at step 2. The score had levelled", set()),
        ([40, 20, 25, 30], "1 is the best, at step 1. Later ones were worse", {"decline"}),
    ],
)
def test_the_status_follows_the_scores(distances, status, warnings, train, gantrain):
    train(3, "--save-every", 1, "--extractor", "none")
    give_scores(dict(enumerate(distances)))
    outcome = gantrain("report")
    assert status in outcome.out and warnings_in(outcome.err) == warnings


@pytest.mark.parametrize(
    ("distances", "ending"),
    [({3: 20, 4: 19.9}, "at step 4.\n"), ({1: 40, 3: 20, 4: 19.9}, "Training ended before")],
)
def test_two_scores_close_together_are_no_plateau(distances, ending, train, gantrain):
    train(4, "--save-every", 1, "--extractor", "none")
    give_scores(distances)
    assert ending in gantrain("report").out


def tensorboard_steps(folder):
    steps = {}
    for path in sorted(Path(folder).glob("events.*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                steps.setdefault(value.tag.partition("/8 samples")[0], []).append(event.step)
    return steps


def test_tensorboard_has_each_step_once_after_resuming_and_going_back(scored):
    often = "--log-every", 1, "--save-every", 2, "--evaluate-every", 2, "--calculate-fid-every", 2
    scored(4, "--tensorboard-dir", "board", *often)
    scored(5, "--tensorboard-dir", "board")
    scored(4, "--tensorboard-dir", "board", "--load-from", 1)
    steps = tensorboard_steps("board/default")
    assert steps["training/generator_loss"] == [1, 2, 3, 4]
    assert (steps["fd"], steps["samples"]) == ([2, 4], [0, 2, 4])
    assert steps["settings/text_summary"] == steps["reals"] == [0]

    scored(1, "--tensorboard-dir", "board", "--new", *often)
    assert tensorboard_steps("board/default")["training/generator_loss"] == [1]
    (old,) = Path("board").glob("default-old*")
    assert tensorboard_steps(old) == steps


def test_log_writes_events_beside_the_pictures(scored):
    scored(1, "--log", "--log-every", 1)
    assert tensorboard_steps("samples/default/tensorboard")["training/images"] == [1]


def test_a_tensorboard_folder_that_vanishes_is_rebuilt(train, monkeypatch):
    log = History.log  # On the writer's thread, so that the removal races with no rebuild.
    monkeypatch.setattr(History, "log", lambda *a: shutil.rmtree("board") or log(*a))
    train(3, "--tensorboard-dir", "board", "--log-every", 1)
    assert tensorboard_steps("board/default")["training/images"] == [1, 2, 3]


def test_an_unwritable_tensorboard_folder_is_one_warning(train):
    Path("file").touch()
    text = train(2, "--tensorboard-dir", "file", "--log-every", 1).err
    assert text.count("TensorBoard is not up to date") == 1 and saved().header.step == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_tensorboard_takes_a_name_that_the_locale_cannot_decode(train):
    name = os.fsdecode(b"caf\xe9")  # as any non-ASCII name looks under LC_ALL=C
    train(1, "--log", "--name", name, "--log-every", 1)
    events = shutil.copytree(Path("samples", name, "tensorboard"), "events")
    assert tensorboard_steps(events)["training/images"] == [1]


def test_tensorboard_names_its_extra(train, monkeypatch):
    import importlib.util

    original = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: n != "tensorboard" and original(n))
    assert "[tensorboard]" in train(1, "--log", status=2).err
