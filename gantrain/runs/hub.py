"""Models on the Hugging Face Hub, named as `hf://user/repo`."""

import re
from pathlib import Path

from gantrain.errors import UsageError
from gantrain.runtime import console, downloads

MODEL_FILE = "model.safetensors"

_PREFIX = "hf://"
_NAME = r"\w[\w.-]*"
_LOCATION = re.compile(
    rf"(?P<repository>{_NAME}/{_NAME})(@(?P<revision>{_NAME}))?(/(?P<file>{_NAME}(/{_NAME})*))?/?",
    re.ASCII,
)


def is_on_hub(location: object) -> bool:
    return isinstance(location, str) and location.startswith(_PREFIX)


def local_path(location: str) -> Path:
    """The file that `hf://user/repo[@revision][/file]` names. Any other text is just a path.

    The Hub is asked for its newest version. If it does not answer, the cached copy serves.
    """
    if not is_on_hub(location):
        return Path(location)
    if not (match := _LOCATION.fullmatch(location.removeprefix(_PREFIX))):
        raise UsageError(
            f"{location} does not name a model on the Hub. "
            "Write hf://user/repo, or hf://user/repo@revision/file."
        )
    import huggingface_hub as hub

    where = {
        "repo_id": match["repository"],
        "filename": match["file"] or MODEL_FILE,
        "revision": match["revision"],
    }
    cures = (
        "  check the name, and for a private repository run `hf auth login`;\n"
        f"  download its {where['filename']} on another machine, and give that file's path."
    )
    try:
        with downloads.fetching(location, cures):
            downloads.answered_soon(lambda: hub.get_hf_file_metadata(hub.hf_hub_url(**where)))
            return Path(hub.hf_hub_download(**where))
    except downloads.Unreachable:
        if not isinstance(cached := _cached(where), str):
            raise
    console.warn(f"Cannot check {location} for a newer version. Using the cached copy.")
    return Path(cached)


def _cached(where: dict) -> object:
    import huggingface_hub

    try:
        return huggingface_hub.try_to_load_from_cache(**where)
    except ValueError:  # The Hub forbids this repository's name.
        return None
