"""Finding a backbone's weights: in a file, in Hugging Face's cache, or by a download."""

import difflib
import json
import pickle
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from gantrain import console
from gantrain.errors import GantrainError, UsageError
from gantrain.resolve import names_a_file

_HUB_FILE = "model.safetensors"
_HUB_ANSWER_SECONDS = 6
_COMMON_MODELS = ("resnet18", "resnet34", "resnet50")


class Unreachable(GantrainError):
    """The weights are not on this machine, and cannot be fetched."""


class Pretrained(NamedTuple):
    model: str  # timm's name for the architecture
    weights: dict[str, Tensor]


def load_pretrained(backbone: str) -> Pretrained:
    if names_a_file(backbone):
        return _from_file(Path(backbone))
    return Pretrained(backbone, _read_weights(_from_hub(backbone))[0])


def as_file(pretrained: Pretrained) -> bytes:
    """A weights file that names its own architecture."""
    return safetensors.torch.save(pretrained.weights, {"timm_model": pretrained.model})


def _from_file(path: Path) -> Pretrained:
    import timm

    weights, metadata = _read_weights(path)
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


def _read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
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
        raise UsageError(f"--backbone: cannot read {path}: {error.strerror}.") from None
    except (
        *(safetensors.SafetensorError, pickle.UnpicklingError),
        *(AttributeError, EOFError, IndexError, KeyError, RuntimeError, ValueError),
    ):
        raise UsageError(
            f"--backbone: {path} is damaged, or holds something other than weights. Fetch it again."
        ) from None


def _from_hub(model: str) -> Path:
    import huggingface_hub

    repository = _repository(model)
    cached = huggingface_hub.try_to_load_from_cache(repository, _HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        _ask_hub(huggingface_hub.hf_hub_url(repository, _HUB_FILE))
        console.say(f"Downloading the backbone {model}.")
        return Path(huggingface_hub.hf_hub_download(repository, _HUB_FILE))
    except Exception as error:  # The hub's client passes on those of whichever HTTP library it has.
        reason = str(error).strip().partition("\n")[0][:150] or "no answer"
        raise Unreachable(
            f"Cannot fetch the backbone {model} from Hugging Face ({reason}).\n"
            "Any of these will do:\n"
            "  connect, and run the command again;\n"
            f"  on another machine, run `gantrain fetch --backbone {model} --out FILE`, "
            "copy FILE here, and pass --backbone FILE;\n"
            "  pass --backbone none, which needs no download but learns more slowly."
        ) from None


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


def _ask_hub(url: str) -> None:
    """Raise unless the hub answers soon. Left alone, its client retries for minutes."""
    import huggingface_hub

    answer: Future[object] = Future()

    def ask() -> None:
        try:
            answer.set_result(huggingface_hub.get_hf_file_metadata(url))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    answer.result(_HUB_ANSWER_SECONDS)
