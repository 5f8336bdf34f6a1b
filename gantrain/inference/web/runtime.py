"""The pinned onnxruntime-web, which a web export carries with it."""

import base64
import hashlib
import io
import tarfile
import urllib.request
from pathlib import Path

from gantrain.data.cache import default_folder
from gantrain.errors import UsageError
from gantrain.runtime import console
from gantrain.runtime.downloads import fetching
from gantrain.runtime.files import write_atomically

VERSION = "1.31.1"
ARCHIVE_NAME = f"onnxruntime-web-{VERSION}.tgz"
_URL = f"https://registry.npmjs.org/onnxruntime-web/-/{ARCHIVE_NAME}"
# From `npm view onnxruntime-web@VERSION dist.integrity`.
_SHA512 = "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
_MEMBERS = {
    "package/dist/ort.wasm.bundle.min.mjs": "script",
    "package/dist/ort-wasm-simd-threaded.wasm": "wasm",
}
_TIMEOUT_SECONDS = 20


def runtime_files() -> dict[str, bytes]:
    """The CPU build's `script` and `wasm`."""
    with tarfile.open(fileobj=io.BytesIO(_archive())) as archive:
        return {
            _MEMBERS[member.name]: file.read()
            for member in archive
            if member.name in _MEMBERS and (file := archive.extractfile(member))
        }


def _archive() -> bytes:
    """The npm package: from the working folder, from the cache, or else downloaded."""
    local = Path(ARCHIVE_NAME)
    cached = default_folder() / ARCHIVE_NAME
    if local.is_file():
        if _is_intact(content := local.read_bytes()):
            return content
        raise UsageError(
            f"{local} does not have the expected checksum. Delete it, or get it again."
        )
    if cached.is_file() and _is_intact(content := cached.read_bytes()):
        return content

    console.info(f"Downloading onnxruntime-web {VERSION} (35 MB, once).")
    cure = f"  run `npm pack onnxruntime-web@{VERSION}` elsewhere, and copy {ARCHIVE_NAME} here."
    with fetching("onnxruntime-web from npm", cure):
        with urllib.request.urlopen(_URL, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read()
        if not _is_intact(content):
            raise ValueError("the download does not have the expected checksum")
    write_atomically(cached, content, durable=False)
    return content


def _is_intact(content: bytes) -> bool:
    return base64.b64encode(hashlib.sha512(content).digest()).decode() == _SHA512
