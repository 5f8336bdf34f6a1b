"""From a run's numbers to plain words: how it is going, what is wrong, and what to try."""

from statistics import fmean
from typing import NamedTuple

from gantrain.reporting.run_summary import RunSummary
from gantrain.reporting.scorecard import format_score
from gantrain.runs.scores import ranked

WARMUP_IMAGES = 3000  # Before this, even a healthy run's statistics look bad.
_RECENT_IMAGES = 1500
_MIN_VARIETY, _MIN_WARMUP_VARIETY = 0.25, 0.01
_MAX_COPIES = 0.25
_WON_LOSS = {"hinge": 0.4, "logistic": 0.28, "relativistic": 0.14}  # a fifth of the loss at chance
_MEMORISING_SIGN = 0.8  # ADA aims at 0.6.
_MEMORISING_EPOCHS = 20
_WORSE, _BETTER = 1.1, 0.98  # factors of fd; between them lies the noise of a small sample
_SCORES_TO_BE_WORSE = 2
_HEADLINES = {
    "unknown": "It takes two scores to tell whether the run is improving.",
    "improving": "The run is still improving.",
    "level": "The score has stopped improving, for now.",
    "worse": "The run has been getting worse.",
}


class Problem(NamedTuple):
    kind: str
    message: str
    suggestion: str

    def __str__(self) -> str:
        return f"{self.message}\n{self.suggestion}"


class Status(NamedTuple):
    trend: str  # unknown, improving, level or worse
    headline: str
    commands: dict[str, str]  # by purpose


def find_problems(run: RunSummary) -> list[Problem]:
    variety, copies = (
        run.checkpoints.scores.latest(name, run.branch) for name in ("variety", "copies")
    )
    problems = [
        variety and collapse(variety["variety"], _is_past_warmup(run, variety["step"])),
        _discriminator_too_strong(run),
        _decline(run),
        copies and copying(copies["copies"]),
    ]
    return [problem for problem in problems if isinstance(problem, Problem)]


def _is_past_warmup(run: RunSummary, step: int) -> bool:
    return step * run.header.images_seen >= WARMUP_IMAGES * max(1, run.header.step)


def collapse(variety: float | None, is_past_warmup: bool = True) -> Problem | None:
    if variety is None or variety >= (_MIN_VARIETY if is_past_warmup else _MIN_WARMUP_VARIETY):
        return None
    return Problem(
        "collapse",
        f"The samples have collapsed: they have {variety:.0%} of the real pictures' variety.",
        "Try going back with --load-from to a checkpoint whose grid is varied, with a lower "
        "--learning-rate or a larger --batch-size.",
    )


def copying(copies: float) -> Problem | None:
    if copies <= _MAX_COPIES:
        return None
    return Problem(
        "copying",
        f"The samples copy the data: {copies:.0%} of them are nearer to a training picture than "
        "the training pictures are to each other.",
        "Try more pictures, --mirror and --dataset-aug-prob 0.5, or an earlier checkpoint. "
        "Don't share this model if its data is private.",
    )


def _discriminator_too_strong(run: RunSummary) -> Problem | None:
    needed = {"images", "discriminator_loss", "real_sign", "aug_prob"}
    rows = [row for row in run.log if needed <= row.keys()]
    if not rows or rows[-1]["images"] < WARMUP_IMAGES:
        return None
    recent = [row for row in rows if row["images"] > rows[-1]["images"] - _RECENT_IMAGES]
    loss, sign = (
        fmean(row[name] for row in recent) for name in ("discriminator_loss", "real_sign")
    )
    is_adaptive = run.setting("aug_prob") == "auto" and bool(run.setting("aug_types"))
    augment = "more --aug-types" if is_adaptive else "--aug-prob auto with more --aug-types"
    if loss < _WON_LOSS.get(run.header.architecture.get("loss", ""), 0):
        penalty = "a higher --r1-gamma, " if "r1_gamma" in run.settings else ""
        return Problem(
            "won",
            f"The discriminator has won: with a loss of {loss:.2f} it is rarely fooled, so "
            "the generator has little to learn from.",
            f"Try {penalty}a lower --ttur-mult, {augment}, or an earlier discriminator with "
            "--disc-load-from.",
        )
    epochs = rows[-1]["images"] / max(1, run.header.data_fingerprint.get("pictures", 0))
    can_adapt = is_adaptive and rows[-1]["aug_prob"] < 0.95
    if sign > _MEMORISING_SIGN and epochs > _MEMORISING_EPOCHS and not can_adapt:
        return Problem(
            "memorising",
            f"The discriminator is memorising the data: it classifies {(1 + sign) / 2:.0%} of the "
            "real pictures as real, and augmentation is not holding it back.",
            f"Try {augment}, --mirror, --dataset-aug-prob 0.5, or more pictures.",
        )
    return None


def _decline(run: RunSummary) -> Problem | None:
    if _trend(run) != "worse":
        return None
    best = ranked(run.series)[0]
    then, now = run.series[best], run.series[max(run.series)]
    return Problem(
        "decline",
        f"The score has been getting worse since checkpoint {best}: {now.label('fd')} has risen "
        f"from {format_score(then.fd)} to {format_score(now.fd)}.",
        "Try going back with --load-from best and a lower --learning-rate, or stop and use that "
        "checkpoint.",
    )


def _trend(run: RunSummary) -> str:
    # One score per step: going back or swapping discriminators saves the same generator again.
    distances = list({run.steps[number]: score.fd for number, score in run.series.items()}.values())
    if len(distances) < 2:
        return "unknown"
    if min(distances[-_SCORES_TO_BE_WORSE:]) > _WORSE * min(distances):
        return "worse"
    last_third = max(1, len(distances) // 3)
    is_better = min(distances[-last_third:]) < _BETTER * min(distances[:-last_third])
    return "improving" if is_better else "level"


def status(run: RunSummary) -> Status:
    trend, best = _trend(run), run.best
    headline = "No checkpoint has a score yet."
    if best is not None:
        headline = f"Checkpoint {best} is the best, at step {run.steps[best]:,}. "
        headline += _HEADLINES[trend]

    data: dict[str, object] = {} if run.setting("data") else {"data": "./images"}
    resume, step = dict(data), run.position["step"]
    if trend == "worse" and best is not None:
        resume |= {"load_from": best, "learning_rate": run.setting("learning_rate") / 2}
    if step >= run.setting("num_train_steps"):
        resume |= {"num_train_steps": max(2 * step, 1000)}
    commands = {
        "Generate pictures": run.command("generate", load_from=best),
        "Go back and train" if "load_from" in resume else "Train more": run.command(**resume),
    }
    scored_steps = {0, *(run.steps[number] for number in run.series)}
    existing = set(run.checkpoints.numbers()).intersection(run.branch)
    if best is None or any(run.steps[number] not in scored_steps for number in existing):
        commands["Score every checkpoint"] = run.command("metrics", all=True, **data)
    return Status(trend, headline, commands)
