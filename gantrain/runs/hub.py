"""Models on the Hugging Face Hub, named as `hf://user/repo`."""

from pathlib import Path
from typing import TYPE_CHECKING

from gantrain.errors import UsageError
from gantrain.runtime import console, downloads

if TYPE_CHECKING:
    from huggingface_hub.utils import HfUri

MODEL_FILE = "model.safetensors"


def local_path(location: str) -> Path:
    """The file that `hf://user/repo[@revision][/file]` names. Any other text is just a path.

    The Hub is asked for its newest version. If it does not answer, the cached copy is used.
    """
    if not location.startswith("hf://"):
        return Path(location)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    uri = _parse(location)
    file = uri.path_in_repo or MODEL_FILE
    cures = (
        "  check the name, and for a private repository run `hf auth login`;\n"
        f"  download its {file} on another machine, and give that file's path."
    )
    try:
        with downloads.fetching(location, cures):
            downloads.probe_hub(uri.id)
            return Path(hf_hub_download(uri.id, file, revision=uri.revision, repo_type=uri.type))
    except downloads.Unreachable:
        cached = try_to_load_from_cache(uri.id, file, revision=uri.revision, repo_type=uri.type)
        if not isinstance(cached, str):
            raise
        console.warn(f"Cannot check {location} for a newer version. Using the cached copy.")
        return Path(cached)


def _parse(location: str) -> "HfUri":
    from huggingface_hub.utils import parse_hf_uri

    try:
        uri = parse_hf_uri(location)
        if uri.is_repo and ".." not in f"{uri.revision}/{uri.path_in_repo}".split("/"):
            return uri
    except ValueError:
        pass
    raise UsageError(
        f"{location} does not name a model on the Hub. "
        "Write hf://user/repo, or hf://user/repo@revision/file."
    )
