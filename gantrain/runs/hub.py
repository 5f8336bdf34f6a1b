"""Models on the Hugging Face Hub, named as `hf://user/repo`."""

import re
from contextlib import suppress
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

    The Hub is asked for its newest version. If it does not answer, the cached copy is used.
    """
    if not is_on_hub(location):
        return Path(location)
    if not (match := _LOCATION.fullmatch(location.removeprefix(_PREFIX))):
        raise UsageError(
            f"{location} does not name a model on the Hub. "
            "Write hf://user/repo, or hf://user/repo@revision/file."
        )
    import huggingface_hub
    from huggingface_hub.errors import HfHubHTTPError

    repository, file, revision = match["repository"], match["file"] or MODEL_FILE, match["revision"]
    cures = (
        "  check the name, and for a private repository run `hf auth login`;\n"
        f"  download its {file} on another machine, and give that file's path."
    )
    try:
        with downloads.fetching(location, cures):
            # A quick probe, with no token: even a refusal shows that the Hub can be reached.
            url = huggingface_hub.hf_hub_url(repository, file, revision=revision)
            with suppress(HfHubHTTPError):
                downloads.with_short_timeout(
                    lambda: huggingface_hub.get_hf_file_metadata(url, token=False)
                )
            return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))
    except downloads.Unreachable:
        with suppress(ValueError):  # The Hub's own rules for names are stricter than ours.
            cached = huggingface_hub.try_to_load_from_cache(repository, file, revision=revision)
            if isinstance(cached, str):
                console.warn(f"Cannot check {location} for a newer version. Using the cached copy.")
                return Path(cached)
        raise
