"""Fetching pretrained weights, and failing quickly when offline."""

import textwrap
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gantrain.errors import GantrainError
from gantrain.runtime import console
from gantrain.runtime.threads import call_with_timeout

_HUB_FILE = "model.safetensors"
_CONNECT_SECONDS, _ANSWER_SECONDS = 4, 20


class Unreachable(GantrainError):
    """The weights are not on this machine, and cannot be fetched."""


def from_hub(repository: str, what: str, cures: str) -> Path:
    """A repository's weights file, downloaded if it is not on this machine yet."""
    import huggingface_hub

    if cached := cached_or_reachable(repository, what, cures):
        return cached
    console.info(f"Downloading {what}.")
    with fetching(f"{what} from Hugging Face", cures):
        return Path(huggingface_hub.hf_hub_download(repository, _HUB_FILE))


def cached_or_reachable(repository: str, what: str, cures: str) -> Path | None:
    """The cached weights file, or None if the hub can be reached. Nothing is downloaded."""
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(repository, _HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    with fetching(f"{what} from Hugging Face", cures):
        probe_hub(repository)
    return None


def probe_hub(repository: str) -> None:
    """Raise unless the Hub answers. Offline, its client would retry for minutes.

    Any answer will do, even a refusal: the download sends a token, and waits out a rate limit.
    The probe sends none, because on Colab looking it up takes seconds.
    """
    import huggingface_hub

    url, session = huggingface_hub.hf_hub_url(repository, _HUB_FILE), huggingface_hub.get_session()
    timeout = _CONNECT_SECONDS, _ANSWER_SECONDS  # A slow server is given longer than a firewall.
    call_with_timeout(
        lambda: session.head(url, timeout=timeout, follow_redirects=False),  # type: ignore[arg-type]
        _ANSWER_SECONDS,
    )


def probe(url: str) -> None:
    """Raise unless the server answers somehow. For downloads that have no timeout of their own."""
    request = urllib.request.Request(url, method="HEAD")
    with suppress(urllib.error.HTTPError):
        call_with_timeout(lambda: urllib.request.urlopen(request).close(), _ANSWER_SECONDS)


@contextmanager
def fetching(what: str, cures: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The types depend on the client's HTTP library.
        reason = textwrap.shorten(str(error).strip().partition("\n")[0], 150) or "no answer"
        raise Unreachable(
            f"Cannot fetch {what} ({reason}).\n"
            f"Any of these will do:\n  connect, and run the command again;\n{cures}"
        ) from None
