"""Telling a restarted command from a repeated one.

--new, --load-from and --disc-load-from apply once. When a scheduler or a person restarts a command
that was killed, applying them again would throw away its progress.
"""

import hashlib
import json
import os
import uuid
from contextlib import suppress
from typing import Any

from gantrain.config.flags import Overrides, format_value
from gantrain.runs.folder import RunFolder
from gantrain.runtime.cluster import find_job
from gantrain.runtime.files import write_atomically

_MARKER = ".unfinished"  # holds an invocation's id until that invocation ends on purpose


def describe(once: dict[str, Any], overrides: Overrides) -> dict[str, Any]:
    """What checkpoints record of the invocation that applied the flags `once`."""
    record: dict[str, Any] = {"flags": once, "job": find_job(os.environ).names}
    if once:
        record |= {"command": _command_hash(overrides), "id": uuid.uuid4().hex}
    return record


def is_restarted_job(applied: dict[str, Any], once: dict[str, Any]) -> bool:
    restarts = find_job(os.environ).restarts
    return applied.get("flags") == once and bool(set(restarts) & set(applied.get("job", ())))


def is_interrupted_command(
    applied: dict[str, Any], overrides: Overrides, folder: RunFolder
) -> bool:
    try:
        unfinished = (folder.checkpoints.folder / _MARKER).read_text("ascii", "replace")
    except OSError:
        return False
    return (applied.get("id"), applied.get("command")) == (unfinished, _command_hash(overrides))


def mark_unfinished(folder: RunFolder, applied: dict[str, Any]) -> None:
    write_atomically(folder.checkpoints.folder / _MARKER, applied["id"].encode())


def clear_unfinished(folder: RunFolder) -> None:
    with suppress(OSError):
        (folder.checkpoints.folder / _MARKER).unlink()


def _command_hash(overrides: Overrides) -> str:
    # The rendezvous address may change on a restart.
    flags = {name: format_value(value) for name, value in overrides.items() if name != "dist_url"}
    return hashlib.sha256(json.dumps(flags, sort_keys=True).encode()).hexdigest()[:16]
