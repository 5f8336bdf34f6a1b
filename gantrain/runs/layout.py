"""Which files in a run's folders are gantrain's own. The user may keep others beside them."""

import re
from collections.abc import Collection
from pathlib import Path

from gantrain.runtime.files import writing

# Empty files that mark a folder as ours, or as one that already held the user's files.
OUTPUT_MARK = ".gantrain-output"
SHARED_MARK = ".gantrain-shared"

_RUN_FILE = re.compile(
    r"model_[0-9]+\.safetensors|lineage\.json|scores\.jsonl"
    r"|(model|step|nearest)_[0-9]+\.png|reals\.png|log\.jsonl|report\.html|skipped\.txt"
    r"|set_aside|tensorboard|studio"
    # What the commands write when they are given no other place.
    r"|(generated|loop|directions|generator|hub|web)_model_[0-9]+([-_.][\w.-]*)?"
    r"|projected_.+(\.safetensors|_compared\.png)|time_lapse[-0-9]*(\.\w+)?"
)


def is_run_file(name: str) -> bool:
    return bool(_RUN_FILE.fullmatch(name))


def own_output(names: Collection[str]) -> set[str]:
    """Those of a folder's entries that gantrain wrote, and which are therefore not data."""
    if SHARED_MARK in names:
        return set(filter(is_run_file, names))
    return set(names) if OUTPUT_MARK in names or _is_unmarked_run(names) else set()


def _is_unmarked_run(names: Collection[str]) -> bool:
    """A copy may have lost its hidden files, and format 1 had no mark.

    No migration can add one in time: a scan of the data meets runs that were never opened.
    """
    companions = [("safetensors", "lineage.json"), ("png", "reals.png")]
    return any(
        companion in names and any(re.fullmatch(rf"model_[0-9]+\.{suffix}", n) for n in names)
        for suffix, companion in companions
    )


def mark(folder: Path) -> None:
    """Create `folder` if needed, and mark it."""
    with writing(folder):
        if (folder / OUTPUT_MARK).exists() or (folder / SHARED_MARK).exists():
            return
        folder.mkdir(parents=True, exist_ok=True)
        names = {path.name for path in folder.iterdir()}
        foreign = [name for name in names - own_output(names) if not name.startswith(".")]
        is_shared = not all(is_run_file(name) or name == "lost+found" for name in foreign)
        (folder / (SHARED_MARK if is_shared else OUTPUT_MARK)).touch()
