"""A command that is killed at any instant, and typed again, ends on the same weights.

A kill leaves the files as they are. So one run is watched, its folders are copied before and after
every rename and removal, and the command is run again on each copy.
"""

import os
import shutil
import threading
from pathlib import Path

import pytest

from gantrain.loop.callbacks import report
from gantrain.runtime.files import PARTIAL_SUFFIX
from tests.support import checkpoints_of, differing, files_under, saved

FOLDERS = ("checkpoints", "samples")
SMALLEST = [
    *("--image-size", 16, "--network-capacity", 2, "--fmap-max", 4, "--batch-size", 2),
    *("--num-image-tiles", 1, "--extractor", "none", "--aug-types", "none", "--seed", 7),
    *("--recipe", "r3gan"),  # It has no starter to load, and no statistics to measure.
]


def watch(patch):
    """The distinct states that the folders pass through."""
    states, lock = {}, threading.RLock()

    def record():
        files = files_under(*FOLDERS)
        # Two states that differ only in a file being written, or in the lock's, are alike.
        key = frozenset(
            (path, content)
            for path, content in files.items()
            if not path.name.endswith((PARTIAL_SUFFIX, ".lock"))
        )
        states.setdefault(key, files)

    def watched(operation):
        def run(*arguments, **keywords):
            with lock:
                record()
                operation(*arguments, **keywords)
                record()

        return run

    for name in ("rename", "replace", "link", "unlink", "remove", "rmdir"):
        patch.setattr(os, name, watched(getattr(os, name)))
    return states


def restore(files):
    for folder in FOLDERS:
        shutil.rmtree(folder)
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


@pytest.mark.parametrize(
    "once",
    [
        "--new",
        "--load-from 0 --keep-last 1",
        "--disc-load-from 0",
        "--new --disc-load-from 1",
        "--new --init-from checkpoints/default",
    ],
)
def test_a_kill_at_every_rename_and_removal(train, monkeypatch, once):
    monkeypatch.setattr(report, "write_report", lambda *_: None)  # Nothing reads it back.
    monkeypatch.setattr(os, "fsync", lambda _: None)
    train(1, *SMALLEST)
    old, command = saved(), [2, *SMALLEST, *once.split()]
    with monkeypatch.context() as patch:
        states = watch(patch)
        train(*command)
    expected = saved()
    assert len(states) > 5 and differing(expected, old)

    for number, files in enumerate(states.values()):
        restore(files)
        train(*command)
        assert (number, differing(saved(), expected)) == (number, [])
        kept = checkpoints_of("default-old-1" if "--new" in once else "default")
        assert differing(kept.load(1).checkpoint, old) == []
        assert not Path("checkpoints/default/.starting").exists()
