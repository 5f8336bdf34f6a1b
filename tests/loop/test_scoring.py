"""Scores, warnings and TensorBoard, as a run goes on."""

import time
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from gantrain.evaluation import extractors
from gantrain.loop import scorer
from gantrain.loop.time_budget import TimeBudget
from gantrain.networks.base import Generator
from gantrain.reporting import advice
from tests.scoring_support import give_scores, score_rows
from tests.support import differing, needs_posix, saved

WARNINGS = {
    "collapse": "have collapsed",
    "won": "has won",
    "memorising": "is memorising",
    "decline": "getting worse since checkpoint",
    "copying": "copy the data",
}


def warnings_in(text):
    return {kind for kind, words in WARNINGS.items() if words in text}


@pytest.fixture
def scored(train, extractor):
    def run(steps, *words):
        few = "--calculate-fid-num-images", 8, "--num-image-tiles", 2
        return train(steps, "--extractor", extractor, *few, *words)

    return run


def test_full_scores_come_when_asked_for_and_change_no_weight(scored):
    said = scored(4, "--calculate-fid-every", 2).out
    assert [(row["step"], row["fake_count"]) for row in score_rows()] == [(2, 8), (4, 8)]
    assert "Checkpoint 1: fd" in said and Path("samples/default/nearest_2.png").is_file()
    scored(4, "--name", "unscored", "--extractor", "none")
    assert differing(saved(), saved("unscored")) == [] and score_rows("unscored") == []


@pytest.mark.parametrize(("seconds", "counts"), [(60, []), (100, [64]), (300, [64, 256])])
def test_the_score_after_a_save_is_as_large_as_time_allows(seconds, counts, scored, monkeypatch):
    monkeypatch.setattr(TimeBudget, "earn", lambda self, _: setattr(self, "seconds", seconds))
    monkeypatch.setattr(scorer.Scorer, "_time_a_picture", lambda _: 1.0)
    scored(1)
    assert [row["fake_count"] for row in score_rows()] == counts


def test_an_allowance_is_earned_by_training_and_spent_by_the_clock(monkeypatch):
    budget = TimeBudget(0.05)
    budget.earn(100)
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", iter([10, 17]).__next__)
        with budget.spending():
            pass
    assert budget.seconds == -2


def test_weights_out_of_reach_are_mentioned_once_and_training_goes_on(scored):
    said = scored(3, "--extractor", "dinov2", "--calculate-fid-every", 1).err
    assert said.count("goes on without scores") == 1 and saved().header.step == 3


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
    assert len(looked_at) == 8 + 16


@needs_posix
def test_other_ranks_wait_out_a_score_that_takes_longer_than_the_timeout(
    processes, tiny, extractor
):
    flags = "--extractor", extractor, "--calculate-fid-every", 1, "--calculate-fid-num-images", 4
    more = "--world-size", 2, "--dist-timeout", 12, "--num-train-steps", 2
    processes.gantrain(*tiny, *flags, *more, fault="score slowly:0:1").finish()
    assert [row["step"] for row in score_rows()] == [1, 2]


@pytest.fixture
def _soon_settled(monkeypatch):
    for module in (advice, scorer):
        monkeypatch.setattr(module, "SETTLING_IMAGES", 40)
    monkeypatch.setattr(advice, "_RECENT_IMAGES", 20)


@pytest.mark.usefixtures("_soon_settled")
class TestWarnings:
    def test_a_healthy_run_gets_none(self, scored):
        assert warnings_in(scored(20, "--calculate-fid-every", 20, "--log-every", 1).text) == set()

    def test_a_generator_that_ignores_its_latent(self, scored, monkeypatch):
        honest = Generator.forward
        monkeypatch.setattr(Generator, "forward", lambda g, z, *rest: honest(g, z * 0, *rest))
        said = scored(2, "--calculate-fid-every", 1).err
        assert said.count(WARNINGS["collapse"]) == 1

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
        said = scored(1, "--init-from", "checkpoints/source/model_1.safetensors", *flags).err
        assert warnings_in(said) == {"copying"}


@pytest.mark.parametrize(
    ("distances", "verdict", "warnings"),
    [
        ([40, 30, 20, 10], "3 is the best, at step 3. The run is still improving", set()),
        ([40, 20, 21, 20.5], "1 is the best, at step 1. The score has stopped", set()),
        ([40, 20, 19, 30], "2 is the best, at step 2. The score has stopped", set()),
        ([40, 20, 25, 30], "1 is the best, at step 1. The run has been", {"decline"}),
    ],
)
def test_the_verdict_follows_the_scores(distances, verdict, warnings, scored, gantrain):
    scored(3, "--save-every", 1)
    give_scores(dict(enumerate(distances)))
    outcome = gantrain("report")
    assert verdict in outcome.out and warnings_in(outcome.err) == warnings


def steps_on_the_board(folder):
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
    steps = steps_on_the_board("board/default")
    assert steps["training/generator_loss"] == [1, 2, 3, 4]
    assert (steps["fd"], steps["samples"]) == ([2, 4], [0, 2, 4])
    assert steps["settings/text_summary"] == steps["reals"] == [0]

    scored(1, "--tensorboard-dir", "board", "--new", *often)
    assert steps_on_the_board("board/default")["training/generator_loss"] == [1]
    (old,) = Path("board").glob("default-old*")
    assert steps_on_the_board(old) == steps


def test_log_writes_the_board_beside_the_pictures(scored):
    scored(1, "--log", "--log-every", 1)
    assert steps_on_the_board("samples/default/tensorboard")["training/images"] == [1]


def test_tensorboard_names_its_extra(train, monkeypatch):
    import importlib.util

    honest = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: n != "tensorboard" and honest(n))
    assert "[tensorboard]" in train(1, "--log", status=2).err
