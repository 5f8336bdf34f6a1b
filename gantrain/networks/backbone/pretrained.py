"""Finding pretrained weights: in a file, in Hugging Face's cache, or by a download."""

import difflib
import json
import pickle
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from gantrain.config.location import names_a_file
from gantrain.config.method import backbone_download_hints
from gantrain.errors import UsageError, setting
from gantrain.runtime.downloads import from_hub

_BACKBONE = setting("backbone")
_COMMON_MODELS = ("resnet18", "resnet34", "resnet50")


class Pretrained(NamedTuple):
    """One network, or several that work side by side."""

    model: str  # timm's names for the architectures, joined by +
    weights: dict[str, Tensor]  # Those of the second network start with one +, and so on.

    @classmethod
    def joined(cls, networks: Sequence["Pretrained"]) -> "Pretrained":
        weights = {
            "+" * place + name: tensor
            for place, network in enumerate(networks)
            for name, tensor in network.weights.items()
        }
        return cls("+".join(network.model for network in networks), weights)

    def networks(self) -> list["Pretrained"]:
        return [
            Pretrained(
                model,
                {name[place:]: x for name, x in self.weights.items() if name.count("+") == place},
            )
            for place, model in enumerate(self.model.split("+"))
        ]


def load_pretrained(backbone: str) -> Pretrained:
    if names_a_file(backbone):
        return _from_file(Path(backbone))
    return Pretrained.joined(
        [Pretrained(model, read_weights(_from_hub(model))[0]) for model in backbone.split("+")]
    )


def as_file(pretrained: Pretrained) -> bytes:
    """A weights file that names its own architecture."""
    return safetensors.torch.save(pretrained.weights, {"timm_model": pretrained.model})


def _from_file(path: Path) -> Pretrained:
    weights, metadata = read_weights(path)
    named = [metadata.get("timm_model"), path.stem]
    with suppress(OSError, ValueError, KeyError, TypeError):
        named.append(json.loads(path.with_name("config.json").read_bytes())["architecture"])
    for model in (*filter(None, named), *_COMMON_MODELS):
        if all(_fits(*network) for network in Pretrained(model, weights).networks()):
            return Pretrained(model, weights)
    raise UsageError(
        f"Cannot tell which network the weights in {path} belong to.\n"
        "Name the file after its timm model, as in resnet18.safetensors."
    )


def _fits(model: str, weights: dict[str, Tensor]) -> bool:
    import timm

    if not timm.is_model(model):  # timm would take other text for a place to download from.
        return False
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


def read_weights(path: Path, origin: str = _BACKBONE) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A file's tensors and metadata. Errors begin with `origin`: where its path came from."""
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
        raise UsageError(f"{origin}: cannot read {path}: {error.strerror}.") from None
    except (
        *(safetensors.SafetensorError, pickle.UnpicklingError),
        *(AttributeError, EOFError, IndexError, KeyError, RuntimeError, ValueError),
    ):
        raise UsageError(
            f"{origin}: {path} is damaged, or holds something other than weights. Fetch it again."
        ) from None


def _from_hub(model: str) -> Path:
    return from_hub(_repository(model), f"the backbone {model}", backbone_download_hints(model))


def _repository(model: str) -> str:
    import timm

    config = None
    with suppress(RuntimeError):
        config = timm.models.get_pretrained_cfg(model) if timm.is_model(model) else None
    if config is None or not config.hf_hub_id:
        close = difflib.get_close_matches(model, timm.list_pretrained(), n=1)
        raise UsageError(
            f"{_BACKBONE} {model} must be a pretrained timm model, a weights file or none."
            + (f" Did you mean {close[0]}?" if close else "")
        )
    return config.hf_hub_id
