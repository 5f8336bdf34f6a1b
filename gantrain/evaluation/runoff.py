"""Scoring a run's leading checkpoints on more samples, before one is chosen or deleted."""

from collections.abc import Callable

from gantrain.errors import UsageError
from gantrain.evaluation.evaluator import Evaluator
from gantrain.evaluation.results import Evaluation
from gantrain.runs import scores
from gantrain.runs.checkpoints import Checkpoints, LoadedCheckpoint
from gantrain.runtime import console


def hold_runoff(
    evaluator: Evaluator,
    checkpoints: Checkpoints,
    evaluate: Callable[[LoadedCheckpoint, int], Evaluation],
) -> bool:
    """Record the scores that the run's finalists lack. Returns whether it recorded any."""
    board, count = checkpoints.scoreboard(), scores.RUNOFF_SAMPLES
    if not board.finalists or not evaluator.could_give(board.series[board.finalists[0]]):
        return False
    done = {
        number
        for series in board.by_method().values()
        for number, score in series.items()
        if score.fake_count == count and evaluator.could_give(score)
    }
    has_recorded = False
    for number in sorted(set(board.finalists) - done):
        try:
            loaded = checkpoints.load(number)
        except UsageError:  # It is damaged, so it cannot be chosen either.
            continue
        console.info(f"The best scores are close. Scoring checkpoint {number} on more samples.")
        score = evaluate(loaded, count).brief_score
        checkpoints.scores.add(number, loaded.checkpoint.header.step, score, runoff=True)
        has_recorded = True
    return has_recorded
