"""Fetching pretrained weights, and failing quickly when offline."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from gantrain.errors import GantrainError
from gantrain.runtime import console

_HUB_FILE = "model.safetensors"
_ANSWER_SECONDS = 6


class Unreachable(GantrainError):
    """The weights are not on this machine, and cannot be fetched."""


def from_hub(repository: str, what: str, cures: str) -> Path:
    """A repository's weights file, downloaded if it is not on this machine yet."""
    import huggingface_hub

    if cached := ask_for(repository, what, cures):
        return cached
    console.info(f"Downloading {what}.")
    with fetching(f"{what} from Hugging Face", cures):
        return Path(huggingface_hub.hf_hub_download(repository, _HUB_FILE))


def ask_for(repository: str, what: str, cures: str) -> Path | None:
    """The weights file if it is here, and None if the hub offers it. Nothing is downloaded."""
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(repository, _HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    with fetching(f"{what} from Hugging Face", cures):
        url = huggingface_hub.hf_hub_url(repository, _HUB_FILE)
        answered_soon(lambda: huggingface_hub.get_hf_file_metadata(url))
    return None


@contextmanager
def fetching(what: str, cures: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A client passes on those of whichever HTTP library it has.
        reason = str(error).strip().partition("\n")[0][:150] or "no answer"
        raise Unreachable(
            f"Cannot fetch {what} ({reason}).\n"
            f"Any of these will do:\n  connect, and run the command again;\n{cures}"
        ) from None


def answered_soon(ask: Callable[[], object]) -> None:
    """Raise unless `ask` returns soon. Left alone, a client retries for minutes."""
    in_background(ask).result(_ANSWER_SECONDS)


def in_background(work: Callable[[], object]) -> Future[object]:
    """Unlike an executor's thread, this one does not keep the process from ending."""
    outcome: Future[object] = Future()

    def do() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=do, daemon=True).start()
    return outcome
