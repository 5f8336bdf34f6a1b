"""Telling a restarted command from a repeated one.

--new, --load-from and --disc-load-from apply once. When a scheduler or a person restarts a command
that was killed, applying them again would throw away its progress.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gantrain.errors import format_value
from gantrain.loop.request import TrainRequest
from gantrain.runs.folder import RunFolder
from gantrain.runtime.cluster import find_job
from gantrain.runtime.files import write_atomically

_UNFINISHED = ".unfinished"  # holds an invocation's id until that invocation ends on purpose
_STARTING = ".starting"  # until a new run's first checkpoint: where the old run's weights go


def describe(request: TrainRequest, once: Mapping[str, Any], uses_old_run: bool) -> dict[str, Any]:
    """What checkpoints record of the invocation that applied the flags `once`."""
    record: dict[str, Any] = {"flags": dict(once), "job": find_job(os.environ).names}
    if once:
        record |= {"command": _command_hash(request), "id": uuid.uuid4().hex}
    # Applied again, these would act on their own result. Nothing tells a command that ended from
    # one that was killed in its last instant, so they stay unfinished until another is run.
    if uses_old_run or list(once) == ["disc_load_from"]:
        record["never_twice"] = True
    return record


def is_restarted_job(applied: Mapping[str, Any], request: TrainRequest) -> bool:
    restarts = set(find_job(os.environ).restarts)
    return applied.get("flags") == request.once and bool(restarts & set(applied.get("job", ())))


def is_unfinished(applied: Mapping[str, Any], request: TrainRequest, folder: RunFolder) -> bool:
    try:
        unfinished = (folder.checkpoints.folder / _UNFINISHED).read_text("ascii", "replace")
    except OSError:
        return False
    return (applied.get("id"), applied.get("command")) == (unfinished, _command_hash(request))


def mark_unfinished(folder: RunFolder, applied: Mapping[str, Any]) -> None:
    write_atomically(folder.checkpoints.folder / _UNFINISHED, applied["id"].encode())


def mark_finished(folder: RunFolder) -> None:
    with suppress(OSError):
        (folder.checkpoints.folder / _UNFINISHED).unlink()


def record_moves(folder: RunFolder, request: TrainRequest, moves: Mapping[str, Path]) -> None:
    """`moves` has, by flag, where the checkpoint that it names is once the old run has moved."""
    recorded = {name: [request.given[name], str(path.absolute())] for name, path in moves.items()}
    write_atomically(folder.checkpoints.folder / _STARTING, json.dumps(recorded).encode())


def recorded_moves(folder: RunFolder, request: TrainRequest) -> dict[str, Path]:
    """Those of a start that was killed after it had moved the old run, if it asked for the same."""
    with suppress(AttributeError, OSError, RecursionError, TypeError, ValueError):
        recorded = json.loads((folder.checkpoints.folder / _STARTING).read_bytes()).items()
        if not folder.checkpoints.numbers():
            return {n: Path(path) for n, (asked, path) in recorded if asked == request.given.get(n)}
    return {}


def forget_moves(folder: RunFolder) -> None:
    with suppress(OSError):
        (folder.checkpoints.folder / _STARTING).unlink()


def _command_hash(request: TrainRequest) -> str:
    # The rendezvous address may change on a restart.
    flags = {name: format_value(v) for name, v in request.given.items() if name != "dist_url"}
    return hashlib.sha256(json.dumps(flags, sort_keys=True).encode()).hexdigest()[:16]
