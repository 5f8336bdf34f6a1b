"""From a run's numbers to plain words: how it is going, what is wrong, and what to try."""

from statistics import fmean
from typing import NamedTuple

from gantrain.reporting.run_summary import RunSummary
from gantrain.runs.scores import ranked

# Every run looks sick while its networks find their feet.
SETTLING_IMAGES = 3000
_RECENT_IMAGES = 1500
_LEAST_VARIETY, _LEAST_EARLY_VARIETY = 0.25, 0.01
_MOST_COPIES = 0.25
_WON_LOSS = {"hinge": 0.4, "logistic": 0.28}  # a fifth of what guessing would cost
_MEMORISING_SIGN = 0.8  # Adaptive augmentation aims at 0.6.
_MEMORISING_EPOCHS = 20
_WORSE, _BETTER = 1.1, 0.98  # as factors of fd; between them lies the noise of a small count
_SCORES_TO_BE_WORSE = 2


class Concern(NamedTuple):
    kind: str
    finding: str
    cure: str

    def __str__(self) -> str:
        return f"{self.finding}\n{self.cure}"


class Verdict(NamedTuple):
    trend: str  # unknown, improving, level or worse
    headline: str
    commands: dict[str, str]  # by what they are for


def concerns(story: RunSummary) -> list[Concern]:
    varied, copied = (
        story.checkpoints.scores.latest(name, story.branch) for name in ("variety", "copies")
    )
    found = [
        collapse(varied["variety"], _is_settled(story, varied["step"])) if varied else None,
        _overpowering(story),
        _decline(story),
        copying(copied["copies"]) if copied else None,
    ]
    return [concern for concern in found if concern]


def _is_settled(story: RunSummary, step: int) -> bool:
    return step * story.header.images_seen >= SETTLING_IMAGES * max(1, story.header.step)


def collapse(variety: float | None, is_settled: bool = True) -> Concern | None:
    if variety is None or variety >= (_LEAST_VARIETY if is_settled else _LEAST_EARLY_VARIETY):
        return None
    return Concern(
        "collapse",
        f"The samples have collapsed: they have {variety:.0%} of the real pictures' variety.",
        "Try going back with --load-from to a checkpoint whose grid is varied, with a lower "
        "--learning-rate or a larger --batch-size.",
    )


def copying(copies: float) -> Concern | None:
    if copies <= _MOST_COPIES:
        return None
    return Concern(
        "copying",
        f"The samples copy the data: {copies:.0%} of them are nearer to a training picture than "
        "the training pictures are to each other.",
        "Try more pictures, --mirror and --dataset-aug-prob 0.5, or an earlier checkpoint. "
        "Don't share this model if its data is private.",
    )


def _overpowering(story: RunSummary) -> Concern | None:
    needed = {"images", "discriminator_loss", "real_sign", "aug_prob"}
    rows = [row for row in story.log if needed <= row.keys()]
    if not rows or rows[-1]["images"] < SETTLING_IMAGES:
        return None
    recent = [row for row in rows if row["images"] > rows[-1]["images"] - _RECENT_IMAGES]
    loss, sign = (
        fmean(row[name] for row in recent) for name in ("discriminator_loss", "real_sign")
    )
    is_adapting = story.setting("aug_prob") == "auto" and bool(story.setting("aug_types"))
    augment = "more --aug-types" if is_adapting else "--aug-prob auto with some --aug-types"
    if loss < _WON_LOSS.get(story.header.architecture.get("loss", ""), 0):
        restrain = "a higher --r1-gamma, " * (story.setting("recipe") == "stylegan2")
        return Concern(
            "won",
            f"The discriminator has won: with a loss of {loss:.2f} it is seldom fooled, so "
            "the generator has little to learn from.",
            f"Try {restrain}a lower --ttur-mult, {augment}, or an earlier discriminator with "
            "--disc-load-from.",
        )
    epochs = rows[-1]["images"] / max(1, story.header.data_fingerprint.get("pictures", 0))
    can_adapt = is_adapting and rows[-1]["aug_prob"] < 0.95
    if sign > _MEMORISING_SIGN and epochs > _MEMORISING_EPOCHS and not can_adapt:
        return Concern(
            "memorising",
            f"The discriminator is memorising the data: it knows {(1 + sign) / 2:.0%} of the real "
            "pictures for real, and augmentation is not holding it back.",
            f"Try {augment}, --mirror, --dataset-aug-prob 0.5, or more pictures.",
        )
    return None


def _decline(story: RunSummary) -> Concern | None:
    if _trend(story) != "worse":
        return None
    best = ranked(story.series)[0]
    then, now = story.series[best], story.series[max(story.series)]
    return Concern(
        "decline",
        f"The score has been getting worse since checkpoint {best}: {now.label('fd')} has risen "
        f"from {figure(then.fd)} to {figure(now.fd)}.",
        "Try going back with --load-from best and a lower --learning-rate, or stop and use that "
        "checkpoint.",
    )


def _trend(story: RunSummary) -> str:
    # Going back and swapping save the same generator again, which is no new evidence.
    by_step = {story.steps[number]: score.fd for number, score in story.series.items()}
    distances = list(by_step.values())
    if len(distances) < 2:
        return "unknown"
    if min(distances[-_SCORES_TO_BE_WORSE:]) > _WORSE * min(distances):
        return "worse"
    last_third = max(1, len(distances) // 3)
    is_better = min(distances[-last_third:]) < _BETTER * min(distances[:-last_third])
    return "improving" if is_better else "level"


def verdict(story: RunSummary) -> Verdict:
    trend, best = _trend(story), story.best
    headline = {
        "unknown": "It takes two scores to tell whether the run is improving.",
        "improving": "The run is still improving.",
        "level": "The score has stopped improving, for now.",
        "worse": "The run has been getting worse.",
    }[trend]
    if best is None:
        headline = "No checkpoint has a score yet."
    else:
        headline = f"Checkpoint {best} is the best, at step {story.steps[best]:,}. {headline}"

    go_on: dict[str, object] = {} if story.setting("data") else {"data": "./images"}
    step, goal = story.position["step"], story.setting("num_train_steps")
    if trend == "worse" and best is not None:
        go_on |= {"load_from": best, "learning_rate": story.setting("learning_rate") / 2}
    if step >= goal:
        go_on |= {"num_train_steps": max(2 * step, 1000)}
    commands = {
        "Draw pictures": story.command("generate", load_from=best),
        "Go back and train on" if "load_from" in go_on else "Train on": story.command(**go_on),
    }
    scored_steps = {0, *(story.steps[number] for number in story.series)}
    kept = set(story.checkpoints.numbers()).intersection(story.branch)
    if best is None or any(story.steps[number] not in scored_steps for number in kept):
        data = {name: value for name, value in go_on.items() if name == "data"}
        commands["Score every checkpoint"] = story.command("metrics", all=True, **data)
    return Verdict(trend, headline, commands)


def figure(value: float) -> str:
    """A score with as many digits as mean anything."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}" if value else "0"
