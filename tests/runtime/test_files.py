import errno
from pathlib import Path
from unittest import mock

import pytest

from gantrain.errors import GantrainError
from gantrain.runtime import files


def test_a_streamed_file_appears_only_when_it_is_complete():
    path = Path("out/file")
    files.write_atomically(path, b"old")
    with pytest.raises(files.DiskFull, match="Free some space"), files.atomic_write(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left")
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"old"

    with files.atomic_write(path) as file:
        file.write(b"new")
        assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"new"


@pytest.fixture
def open_elsewhere(monkeypatch):
    """Make a method of Path fail for a number of calls, as it does on Windows for an open file."""

    monkeypatch.setattr(files, "_IN_USE_SECONDS", 3)

    def plant(method, calls):
        original, remaining = getattr(Path, method), iter(range(calls))

        def refuse(*arguments, **options):
            if next(remaining, None) is None:
                return original(*arguments, **options)
            error = PermissionError(errno.EACCES, "Access is denied")
            error.winerror = 5
            raise error

        monkeypatch.setattr(Path, method, refuse)

    return plant


def test_a_file_that_is_open_for_a_moment_is_waited_for(open_elsewhere):
    path = Path("file")
    open_elsewhere("replace", 2)
    files.write_atomically(path, b"new")
    assert path.read_bytes() == b"new"
    open_elsewhere("unlink", 2)
    assert files.delete(path) and not path.exists()


def test_a_file_that_stays_open_is_kept(open_elsewhere, monkeypatch):
    monkeypatch.setattr(files, "_IN_USE_SECONDS", 0)
    path = Path("file")
    path.write_bytes(b"old")
    open_elsewhere("replace", 1)
    with pytest.raises(GantrainError, match="Close the program"):
        files.write_atomically(path, b"new")
    open_elsewhere("unlink", 1)
    assert not files.delete(path) and path.read_bytes() == b"old"


@pytest.mark.parametrize("has_links", [True, False])
def test_a_new_file_never_replaces_one_that_appeared_meanwhile(has_links, monkeypatch):
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", mock.Mock(side_effect=OSError(errno.EPERM, "")))
    path = Path("out/file")
    with pytest.raises(files.Taken), files.atomic_write(path, overwrite=False) as file:
        file.write(b"slow")
        files.write_atomically(path, b"quick", overwrite=False)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"quick"
