"""The pinned onnxruntime-web, which a web export carries with it."""

import hashlib
import tarfile
from pathlib import Path

import torch

from gantrain.data.cache import default_folder
from gantrain.errors import UsageError
from gantrain.runtime import console
from gantrain.runtime.downloads import fetching, probe
from gantrain.runtime.files import writing

VERSION = "1.31.1"
ARCHIVE_NAME = f"onnxruntime-web-{VERSION}.tgz"
_URL = f"https://registry.npmjs.org/onnxruntime-web/-/{ARCHIVE_NAME}"
_SHA256 = "bdccdb9fbb9ab537247c0c734e9b1d2b1b338b4f2a09faa58f0dc1cfa27c312c"
_MEMBERS = {
    "package/dist/ort.wasm.bundle.min.mjs": "script",
    "package/dist/ort-wasm-simd-threaded.wasm": "wasm",
}


def runtime_files() -> dict[str, bytes]:
    """The CPU build's `script` and `wasm`."""
    with tarfile.open(_archive()) as archive:
        return {
            _MEMBERS[member.name]: file.read()
            for member in archive
            if member.name in _MEMBERS and (file := archive.extractfile(member))
        }


def _archive() -> Path:
    """The npm package: from the working folder, from the cache, or else downloaded."""
    local, cached = Path(ARCHIVE_NAME), default_folder() / ARCHIVE_NAME
    if local.is_file() and not _is_intact(local):
        raise UsageError(
            f"{local} does not have the expected checksum. Delete it, or get it again."
        )
    if local.is_file():
        return local
    if not (cached.is_file() and _is_intact(cached)):
        with writing(cached):
            cached.parent.mkdir(parents=True, exist_ok=True)
        console.info(f"Downloading onnxruntime-web {VERSION} (35 MB, once).")
        cure = (
            f"  run `npm pack onnxruntime-web@{VERSION}` elsewhere, and copy {ARCHIVE_NAME} here."
        )
        with fetching("onnxruntime-web from npm", cure):
            probe(_URL)
            torch.hub.download_url_to_file(_URL, str(cached), _SHA256, console.is_interactive())
    return cached


def _is_intact(path: Path) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == _SHA256
