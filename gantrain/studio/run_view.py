"""A run, and a comparison of two, as the data that the page shows."""

from typing import Any

from gantrain.reporting.overview import overview
from gantrain.reporting.run_summary import RunSummary
from gantrain.reporting.thumbnails import subsample
from gantrain.runs.scores import NOT_COMPARABLE, Score, Series, shared_series
from gantrain.runs.status import RunStatus
from gantrain.runtime import console
from gantrain.studio.files import modified
from gantrain.studio.wording import as_words

_MAX_PREVIEWS = 300
_CURVES = (
    "fd",
    "coverage",
    "generator_loss",
    "discriminator_loss",
    "aug_prob",
    "images_per_second",
)


class RunView:
    """What the run's files said when they were read."""

    def __init__(self, run: RunSummary) -> None:
        self._run, self._facts, self.grids = run, overview(run, as_words), run.grids()
        self._versions = {n: modified(run.checkpoints.path(n)) for n in run.checkpoints.numbers()}
        self._details = self._describe()

    def details(self, status: RunStatus | None) -> dict[str, Any]:
        """With the run's `status`, which changes far more often than its files."""
        saved = self._run.header.step
        if not status:
            state = "finished" if self._facts["finished"] else "stopped"
            return self._details | {"state": state, "position": _ended(self._facts["step"], saved)}
        if status.state != "training":
            position = _ended(max(status.step, saved), saved, status.state, status.reason)
            return self._details | {"state": status.state, "position": position}
        left = status.seconds_left
        # A time limit may end the run long before its last step.
        is_by_steps = status.progress <= status.step / max(1, status.total_steps)
        total = f" of {status.total_steps:,}" * is_by_steps
        return self._details | {
            "state": "training",
            "position": f"Step {status.step:,}{total}",
            "progress": status.progress,
            "time_left": None if left is None else console.format_duration(left),
            "images_per_second": status.images_per_second,
        }

    def _describe(self) -> dict[str, Any]:
        run, facts, grids = self._run, self._facts, self.grids
        numbers = {row["step"]: row["number"] for row in facts["checkpoints"]}
        steps = sorted({*subsample(list(grids), _MAX_PREVIEWS), *numbers.keys() & grids.keys()})
        frames = [
            {"step": step, "checkpoint": numbers.get(step), "v": str(modified(grids[step]))}
            for step in steps
        ]
        checkpoints = self._checkpoints(run.board.on_any_branch())
        score = run.series.get(run.best, next(iter(run.series.values()), None))  # type: ignore[arg-type]
        return {key: facts[key] for key in ("commands", "warnings", "classes")} | {
            "headline": f"{facts['headline']} {facts['runoff_note']}".strip(),
            "checkpoints": checkpoints,
            "checkpoint": max(numbers.values(), default=None),
            "best": run.board.winner,
            "leader": next((row for row in checkpoints if row["number"] == run.best), None),
            "score": score and _explained(score),
            "warning_count": len(facts["warnings"]),
            "curves": {name: facts["curves"][name] for name in _CURVES if name in facts["curves"]},
            "frames": frames,
            "cover": frames[-1] if frames else None,
            "reals": str(modified(run.history.reals_path) or ""),
            "pixel_art": run.pixel_art,
            "facts": [
                f"{run.setting('recipe')} at {run.setting('image_size')} px",
                console.pluralize(run.header.data_fingerprint.get("pictures", 0), "picture"),
                f"trained for {console.format_duration(facts['seconds'])}",
            ],
        }

    def _checkpoints(self, series: Series) -> list[dict[str, Any]]:
        """All that exist, on any branch."""
        steps, branch = self._run.steps, set(self._run.branch)
        scores = {n: {"fd": score.fd, "text": score.summary} for n, score in series.items()}
        return [
            {"number": n, "step": steps[n], "on_branch": n in branch, "score": scores.get(n)}
            | {"v": str(version)}
            for n, version in self._versions.items()
            if n in steps
        ]

    def compared_with(self, other: "RunView") -> dict[str, Any]:
        boards = self._run.board, other._run.board
        one, two = shared_series(boards, any_branch=True)
        if one and two:
            sides = self._side(one), other._side(two)
            return {"runs": sides, "score": _explained(one[max(one)]), "why_not": ""}
        why_not = NOT_COMPARABLE if all(board.series for board in boards) else ""
        return {"runs": [self._side({}), other._side({})], "score": None, "why_not": why_not}

    def _side(self, shared: Series) -> dict[str, Any]:
        run, branch = self._run, set(self._run.branch)
        return {key: self._details[key] for key in ("checkpoint", "best", "classes")} | {
            "checkpoints": self._checkpoints(shared) if shared else self._details["checkpoints"],
            "curve": run.score_curve("fd", {n: s for n, s in shared.items() if n in branch}),
        }


def _ended(step: int, saved: int, state: str = "", reason: str = "") -> str:
    text = f"Step {step:,}: {reason.rstrip('.')}" if reason else f"Step {step:,}"
    return text + f". Step {saved:,} is saved" * (step > saved or state in ("killed", "failed"))


def _explained(score: Score) -> dict[str, str]:
    note = f"{score.meaning} Measured on {score.description}."
    return {"title": f"Score ({score.label('fd')})", "note": note}
