"""From a run's numbers to plain words: how it is going, what is wrong, and what to try."""

import math
from collections.abc import Mapping
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from gantrain.errors import Spelling, setting, short_list, spell
from gantrain.reporting.run_summary import RunSummary
from gantrain.runs.scores import format_score, ranked

WARMUP_IMAGES = 3000  # Before this, even a healthy run's statistics look bad.
_RECENT_IMAGES = 1500
_MIN_VARIETY, _MIN_WARMUP_VARIETY = 0.25, 0.01
_MAX_COPIES = 0.25
_MIN_RECOGNISED = 0.7  # of the share of real pictures that are
_MIN_CLASS_PICTURES = 5
_WON_LOSS = {"hinge": 0.4, "logistic": 0.28, "relativistic": 0.14}  # a fifth of the loss at chance
_MEMORISING_SIGN = 0.8  # ADA aims at 0.6.
_MEMORISING_EPOCHS = 20
_WORSE, _BETTER = 1.1, 0.98  # factors of fd; between them lies the noise of a small sample
_SCORES_TO_BE_WORSE = 2
_MORE_DATA = f"more pictures, {setting('mirror', True)} and {setting('dataset_aug_prob', 0.5)}"
_TRENDS = {  # while the run trains, and after it has ended
    "unknown": ("A later score will tell whether the run is improving.", ""),
    "improving": ("The run is still improving.", "Training ended before the score levelled off."),
    "level": ("The score has stopped improving, for now.", "The score had levelled off."),
    "worse": ("The run has been getting worse.", "Later ones were worse."),
}


class Problem(NamedTuple):
    kind: str
    message: str
    suggestion: str

    def __str__(self) -> str:
        return f"{self.message}\n{self.suggestion}"

    def as_dict(self, spelling: Spelling | None = None) -> dict[str, str]:
        return {name: spell(text, spelling) for name, text in self._asdict().items()}


class Status(NamedTuple):
    trend: str  # unknown, improving, level or worse
    headline: str
    commands: dict[str, str]  # by purpose


def find_problems(run: RunSummary) -> list[Problem]:
    latest = partial(run.checkpoints.scores.latest, numbers=run.branch)
    variety, copies, classes = latest("variety"), latest("copies"), latest("classes")
    problems = [
        variety and collapse(variety["variety"], _is_past_warmup(run, variety["step"])),
        _discriminator_too_strong(run),
        _decline(run),
        copies and copying(copies),
        classes and unlearnt_classes(classes),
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
        f"Try going back with {setting('load_from')} to a checkpoint whose grid is varied, with "
        f"a lower {setting('learning_rate')} or a larger {setting('batch_size')}.",
    )


def copying(score: Mapping[str, Any]) -> Problem | None:
    usual = score.get("held_out_copies")
    if score["copies"] <= _MAX_COPIES + (usual or 0):
        return None
    yardstick = "" if usual is None else f", against {usual:.0%} of the held-out pictures"
    return Problem(
        "copying",
        f"The samples copy the data: {score['copies']:.0%} of them are near copies of a training "
        f"picture{yardstick}.",
        f"Try {_MORE_DATA}, or an earlier checkpoint. "
        "Don't share this model if its data is private.",
    )


def unlearnt_classes(score: Mapping[str, Any]) -> Problem | None:
    failing = sorted(filter(is_unlearnt, score["classes"]), key=lambda row: row["recognised"])
    if not failing:
        return None
    shares = [
        f"{row['name']} {row['recognised']:.0%} (real ones {row['real_recognised']:.0%})"
        for row in failing
    ]
    return Problem(
        "classes",
        f"{'A class is' if len(failing) == 1 else f'{len(failing):,} classes are'} not learnt. "
        f"The share of samples that look like their class: {short_list(shares, 6)}.",
        "Don't trust those labels yet. Train longer, or add pictures of those classes.",
    )


def is_unlearnt(row: Mapping[str, Any]) -> bool:
    """Whether a class's samples are recognised less often than real ones, and not by chance."""
    count, needed = row["fake_count"], _MIN_RECOGNISED * row["real_recognised"]
    noise = math.sqrt(needed * (1 - needed) / count)
    is_enough = min(count, row["real_count"]) >= _MIN_CLASS_PICTURES
    return is_enough and row["recognised"] < needed - 2 * noise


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
    augment = f"{setting('aug_prob', 'auto')} with " * (not is_adaptive)
    augment += f"more {setting('aug_types')}"
    if loss < _WON_LOSS.get(run.header.architecture.get("loss", ""), 0):
        penalty = f"a higher {setting('r1_gamma')}, " if "r1_gamma" in run.settings else ""
        return Problem(
            "won",
            f"The discriminator has won: with a loss of {loss:.2f} it is rarely fooled, so "
            "the generator has little to learn from.",
            f"Try {penalty}a lower {setting('ttur_mult')}, {augment}, or an earlier "
            f"discriminator with {setting('disc_load_from')}.",
        )
    epochs = rows[-1]["images"] / max(1, run.header.data_fingerprint.get("pictures", 0))
    can_adapt = is_adaptive and rows[-1]["aug_prob"] < 0.95
    if sign > _MEMORISING_SIGN and epochs > _MEMORISING_EPOCHS and not can_adapt:
        return Problem(
            "memorising",
            f"The discriminator is memorising the data: it classifies {(1 + sign) / 2:.0%} of the "
            "real pictures as real, and augmentation is not holding it back.",
            f"Try {augment}, {_MORE_DATA}.",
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
        f"Try going back with {setting('load_from', 'best')} and a lower "
        f"{setting('learning_rate')}, or stop and use that checkpoint.",
    )


def _trend(run: RunSummary) -> str:
    distances = [score.fd for score in run.board.by_step.values()]
    if len(distances) < 2:
        return "unknown"
    if min(distances[-_SCORES_TO_BE_WORSE:]) > _WORSE * min(distances):
        return "worse"
    # By steps: the last save may come right after another, and would show no gain on it.
    last = max(run.board.by_step)
    earlier = [score.fd for step, score in run.board.by_step.items() if 3 * step <= 2 * last]
    if not earlier:
        return "unknown"
    return "improving" if min(distances) < _BETTER * min(earlier) else "level"


def status(run: RunSummary) -> Status:
    trend, best = _trend(run), run.best
    headline = "No checkpoint has a score yet."
    if best is not None:
        at = f"at step {run.steps[best]:,}"
        headline = f"Checkpoint {best} is the best, {at}."
        if run.board.winner is None:
            headline = f"Only checkpoint {best}, {at}, has a score."
        headline = f"{headline} {_TRENDS[trend][not run.is_training]}".strip()
    return Status(trend, headline, _commands(run, trend))


def _commands(run: RunSummary, trend: str) -> dict[str, str]:
    commands = {"Generate pictures": run.command("generate", load_from=run.best)}
    data: dict[str, object] = {} if run.setting("data") else {"data": "./images"}
    if not run.is_training:
        purpose, resume, step = "Train more", dict(data), run.position["step"]
        if trend == "worse" and run.best is not None:
            purpose = "Go back and train"
            resume |= {"load_from": run.best, "learning_rate": run.setting("learning_rate") / 2}
        if step >= run.setting("num_train_steps"):
            resume |= {"num_train_steps": max(2 * step, 1000)}
        commands[purpose] = run.command("train", **resume)
    steps = {run.steps[n] for n in set(run.checkpoints.numbers()).intersection(run.branch)}
    if run.best is None or run.board.finalists or steps - {0, *run.board.by_step}:
        commands["Score every checkpoint"] = run.command("metrics", all=True, **data)
    return commands
