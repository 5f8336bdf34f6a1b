"""Finding pretrained weights: in a file, in Hugging Face's cache, or by a download."""

import difflib
import json
import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from gantrain import console
from gantrain.errors import GantrainError, UsageError
from gantrain.resolve import names_a_file

_HUB_FILE = "model.safetensors"
_ANSWER_SECONDS = 6
_COMMON_MODELS = ("resnet18", "resnet34", "resnet50")


class Unreachable(GantrainError):
    """The weights are not on this machine, and cannot be fetched."""


class Pretrained(NamedTuple):
    model: str  # timm's name for the architecture
    weights: dict[str, Tensor]


def load_pretrained(backbone: str) -> Pretrained:
    if names_a_file(backbone):
        return _from_file(Path(backbone))
    return Pretrained(backbone, read_weights(_from_hub(backbone))[0])


def as_file(pretrained: Pretrained) -> bytes:
    """A weights file that names its own architecture."""
    return safetensors.torch.save(pretrained.weights, {"timm_model": pretrained.model})


def _from_file(path: Path) -> Pretrained:
    import timm

    weights, metadata = read_weights(path)
    named = [metadata.get("timm_model"), path.stem]
    with suppress(OSError, ValueError, KeyError, TypeError):
        named.append(json.loads(path.with_name("config.json").read_bytes())["architecture"])
    for model in (*filter(None, named), *_COMMON_MODELS):
        if timm.is_model(model) and _fits(model, weights):
            return Pretrained(model, weights)
    raise UsageError(
        f"Cannot tell which network the weights in {path} belong to.\n"
        "Name the file after its timm model, as in resnet18.safetensors."
    )


def _fits(model: str, weights: dict[str, Tensor]) -> bool:
    import timm

    try:
        with torch.device("meta"):
            wanted = timm.create_model(model).state_dict()
    except RuntimeError:  # The architecture is known, but not the tag after its dot.
        return False
    shapes = [
        {name: tensor.shape for name, tensor in state.items() if tensor.ndim}
        for state in (wanted, weights)
    ]
    return shapes[0] == shapes[1]


def read_weights(path: Path, flag: str = "--backbone") -> tuple[dict[str, Tensor], dict[str, str]]:
    """A file's tensors and metadata. Errors name the `flag` that gave it."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        if is_safetensors:
            with safetensors.safe_open(path, "pt") as opened:
                return safetensors.torch.load(path.read_bytes()), opened.metadata() or {}
        loaded = torch.load(path, map_location="cpu", weights_only=True)
        state = loaded.get("state_dict", loaded)
        return {name: tensor.detach() for name, tensor in state.items()}, {}
    except OSError as error:
        raise UsageError(f"{flag}: cannot read {path}: {error.strerror}.") from None
    except (
        *(safetensors.SafetensorError, pickle.UnpicklingError),
        *(AttributeError, EOFError, IndexError, KeyError, RuntimeError, ValueError),
    ):
        raise UsageError(
            f"{flag}: {path} is damaged, or holds something other than weights. Fetch it again."
        ) from None


def _from_hub(model: str) -> Path:
    cures = (
        f"  on another machine, run `gantrain fetch --backbone {model} --out FILE`, "
        "copy FILE here, and pass --backbone FILE;\n"
        "  pass --backbone none, which needs no download but learns more slowly."
    )
    return from_hub(_repository(model), f"the backbone {model}", cures)


def _repository(model: str) -> str:
    import timm

    config = None
    with suppress(RuntimeError):
        config = timm.models.get_pretrained_cfg(model) if timm.is_model(model) else None
    if config is None or not config.hf_hub_id:
        close = difflib.get_close_matches(model, timm.list_pretrained(), n=1)
        raise UsageError(
            f"--backbone {model} is no pretrained timm model, no file, and not none."
            + (f" Did you mean {close[0]}?" if close else "")
        )
    return config.hf_hub_id


def from_hub(repository: str, what: str, cures: str) -> Path:
    """A repository's weights file, downloaded if it is not on this machine yet."""
    import huggingface_hub

    if cached := ask_for(repository, what, cures):
        return cached
    console.say(f"Downloading {what}.")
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
