"""Where pictures come from. A file's format is told by its content."""

import importlib.util
import os
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

from gantrain.config.data_sources import PythonData
from gantrain.data.sources import archives, arrays, parquet, video
from gantrain.data.sources.base import Entry, Source, Unusable
from gantrain.data.sources.folders import Folder, SingleFile
from gantrain.data.sources.python import PythonDataset
from gantrain.errors import UsageError, install_command, setting

__all__ = ["Entry", "Source", "Unusable", "open_source"]
DATA = setting("data")


def open_source(location: str, flag: str = DATA, video_fps: float | None = None) -> Source:
    """The source that the user gave as `flag`. Only the first bytes of a file are read."""
    if isinstance(location, PythonData):
        return PythonDataset(location)
    if location.startswith(PythonData.PREFIX):
        raise UsageError(
            f"This run's data was an object in Python, {location}, which checkpoints don't store."
            f"\nPass it again from Python, or give the same pictures with {flag}."
        )
    path = Path(location)
    try:
        path.stat()
        if path.is_dir():
            os.scandir(path).close()
            return Folder(path.resolve())
        if not path.is_file():
            raise UsageError(f"{path} is not a folder or a regular file.")
        return _open_file(path.resolve(), video_fps)
    except (FileNotFoundError, NotADirectoryError):
        problem = f"{path} does not exist. Give the path of a folder of pictures."
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror}."
    except UsageError as error:
        problem = error.message
    raise UsageError(f"{flag}: {problem}")


def _open_file(path: Path, video_fps: float | None) -> Source:
    with path.open("rb") as file:
        start = file.read(16)
    if start.startswith(b"\x93NUMPY"):
        return arrays.NumpyFile(path)
    if start.startswith(b"PAR1"):
        _require("pyarrow", "parquet", path)
        return parquet.ParquetFile(path)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        if not zipfile.is_zipfile(path):
            raise UsageError(f"{path} is a zip that was cut short. Copy or download it again.")
        is_npz = path.suffix.lower() != ".zip" and arrays.is_npz(path)
        return arrays.NumpyFile(path) if is_npz else archives.ZipArchive(path)
    if video.is_video(path, start):
        _require("av", "video", path)
        return video.Video(path, video_fps)
    if path.suffix.lower() in (".npy", ".npz", ".parquet"):
        raise UsageError(f"{path} is damaged: it does not begin as a {path.suffix} file does.")
    with suppress(*archives.ARCHIVE_ERRORS):
        if tarfile.is_tarfile(path):
            return archives.TarArchive(path)
    return SingleFile(path)


def _require(module: str, extra: str, path: Path) -> None:
    if not importlib.util.find_spec(module):
        raise UsageError(f"to read {path}, {install_command(extra)}.")
