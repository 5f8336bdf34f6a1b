"""Checkpoints whose quick scores are close are scored again before one wins."""

from dataclasses import replace

import pytest

from gantrain.evaluation.results import Evaluation
from gantrain.loop.callbacks import scoring
from gantrain.runs import scores
from tests.scoring_support import give_scores, score_rows
from tests.support import checkpoints_of, saved

QUICK, FULL = 4, 6
HONEST = Evaluation._score


@pytest.fixture(autouse=True)
def _few_samples(monkeypatch):
    monkeypatch.setattr(scores, "QUICK_SAMPLES", QUICK)
    monkeypatch.setattr(scores, "RUNOFF_SAMPLES", FULL)


@pytest.fixture
def race(train, extractor, monkeypatch):
    """Trains with a score at every step. Those of each count get the given fds, in order."""

    def run(steps, quick, full, *words, status=0):
        fds = {QUICK: iter(quick), FULL: iter(full)}
        planted = lambda *a: replace(HONEST(*a), fd=float(next(fds[a[-1]])))  # noqa: E731
        monkeypatch.setattr(Evaluation, "_score", planted)
        flags = "--extractor", extractor, "--save-every", 1, "--num-image-tiles", 1
        return train(steps, *flags, *words, status=status)

    return run


def test_a_lucky_quick_score_neither_wins_nor_deletes_the_winner(race, gantrain):
    race(4, [100, 98, 150, 160], [80, 90], "--patience", 9, "--keep-last", 1)
    assert [(r["step"], r["fd"]) for r in score_rows() if "runoff" in r] == [(1, 80), (2, 90)]
    assert saved(number="best").header.step == 1 and 3 not in checkpoints_of().numbers()
    assert [row["fd"] for row in checkpoints_of().scoreboard().rows()] == [100, 98, 150, 160]
    assert "80.0 for checkpoint 1, 90.0 for checkpoint 2" in gantrain("info").out


def test_an_unlucky_quick_score_does_not_use_up_the_patience(race):
    assert "Stopped early" in race(9, [100, 102, 150], [90, 80], "--patience", 1).out
    assert saved().header.step == 3 and saved(number="best").header.step == 2


def test_a_runoff_that_a_kill_cut_short_is_held_before_the_patience_decides(race, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "hold_runoff", lambda *_: False)
        assert "Stopped early" not in race(2, [100, 102], [], "--patience", 1).out
    assert "Stopped early" in race(9, [], [80, 90]).out and saved().header.step == 2


def test_finalists_are_kept_until_their_runoff_and_metrics_holds_it(race, metrics, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "hold_runoff", lambda *_: False)
        race(4, [102, 100, 150, 160], [], "--target-fd", 1, "--keep-last", 1)
    assert checkpoints_of().numbers() == [1, 2, 4]
    monkeypatch.setattr(Evaluation, "_score", HONEST)
    metrics("--num-images", FULL, "--load-from", 4, "--num-reals", 3)
    assert [row["checkpoint"] for row in score_rows() if "runoff" in row] == [1, 2]


def test_runs_are_compared_by_a_method_that_they_share(train):
    for name in "ab":
        train(1, "--name", name, "--extractor", "none", "--num-image-tiles", 1)
    give_scores({0: 9.0, 1: 8.0}, "a")
    give_scores({1: 5.0}, "a", fake_count=99)
    boards = lambda: [checkpoints_of(name).scoreboard() for name in "ab"]  # noqa: E731
    assert not all(scores.shared_series(boards()))
    give_scores({1: 4.0}, "b", fake_count=99)
    assert [series[1].fd for series in scores.shared_series(boards())] == [5, 4]
