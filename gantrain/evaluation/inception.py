"""The Inception network that FID and KID are defined on, through torch-fidelity."""

import io
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from gantrain.errors import UsageError, install_command
from gantrain.runtime import console
from gantrain.runtime.downloads import fetching, probe

IDENTIFYING_KEY = "Mixed_7c.branch_pool.conv.weight"
STANDARD_HASH = "6726825d"  # the start of the published file's SHA-256, as its name gives it
_DESCRIPTION = "the scoring network Inception"


class Inception(nn.Module):
    """RGB uint8 [N, 3, H, W] to the 2,048 pooled features."""

    name = "inception"

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        # Given a path, the library would unpickle whatever is there. These bytes are our own.
        tensors_only = io.BytesIO()
        torch.save(dict(weights), tensors_only)
        tensors_only.seek(0)
        self.network = _library().FeatureExtractorInceptionV3(self.name, ["2048"], tensors_only)

    def preprocess(self, picture: Image.Image) -> np.ndarray:
        return np.asarray(picture)  # The network resizes as TensorFlow did, which FID depends on.

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(pixels)[0]


def locate(cures: str) -> Path | None:
    """The cached standard weights, or None if they can be downloaded. Raises if neither."""
    if (path := _cached_path()).is_file():
        return path
    with fetching(_DESCRIPTION, cures):
        probe(_library().URL_INCEPTION_V3)
    return None


def standard_weights(cures: str) -> Path:
    path = _cached_path()
    if not locate(cures):
        console.info(f"Downloading {_DESCRIPTION}.")
        with fetching(_DESCRIPTION, cures):
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(
                _library().URL_INCEPTION_V3,
                str(path),
                STANDARD_HASH,
                progress=console.is_interactive(),
            )
    return path


def _cached_path() -> Path:
    """Where torch-fidelity itself keeps the weights."""
    return Path(torch.hub.get_dir(), "checkpoints", _library().URL_INCEPTION_V3.rpartition("/")[2])


def _library() -> ModuleType:
    try:
        from torch_fidelity import feature_extractor_inceptionv3
    except ImportError:
        raise UsageError(f"To score with Inception, {install_command('fid')}.") from None
    return feature_extractor_inceptionv3
