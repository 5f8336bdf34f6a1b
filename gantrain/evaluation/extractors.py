"""The network in whose features pictures are compared: finding it, and looking through it."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors
import torch
from torch import Tensor

from gantrain.errors import UsageError
from gantrain.evaluation import dinov2, inception
from gantrain.evaluation.picture_sets import in_colour
from gantrain.networks.backbone import pretrained
from gantrain.runtime import downloads
from gantrain.runtime.seeding import seeded

_DINOV2 = "facebook/dinov2-small", "the scoring network dinov2-small"
_CURES = (
    "  on another machine, run `gantrain fetch --extractor {} --extractor-out FILE`, "
    "copy FILE here, and pass --extractor FILE."
)


def check_within_reach(choice: str) -> None:
    """Raise unless the weights are here or can be downloaded."""
    if choice == "dinov2":
        downloads.ask_for(*_DINOV2, _CURES.format(choice))
    elif choice == "inception":
        inception.ask_for(_CURES.format(choice))
    elif not Path(choice).is_file():
        raise UsageError(f"--extractor {choice} is no file, and neither dinov2 nor inception.")


def weights_file(choice: str) -> Path:
    if choice == "dinov2":
        return downloads.from_hub(*_DINOV2, _CURES.format(choice))
    if choice == "inception":
        return inception.standard_weights(_CURES.format(choice))
    check_within_reach(choice)
    return Path(choice)


class Extractor:
    """`name` tells it from any other whose scores would differ."""

    def __init__(self, choice: str, image_size: int, device: torch.device) -> None:
        path = weights_file(choice)
        with seeded("weights that are replaced at once"):
            self._network = _network(path, image_size)
        self._network.requires_grad_(False).eval().to(device)
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()[:8]
        self.name = f"{self._network.name} ({sha256})"
        self.gives_fid = choice == "inception" or sha256 == inception.STANDARD_HASH
        self.device = device
        self.batch_size = 8 if device.type == "cpu" else 64

    def features(self, pictures: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """Bytes [H, W, C] to features [N, width] on the CPU, a batch at a time."""
        framed = (self._network.framed(in_colour(picture)) for picture in pictures)
        while batch := list(itertools.islice(framed, self.batch_size)):
            pixels = torch.from_numpy(np.stack(batch)).to(self.device).permute(0, 3, 1, 2)
            yield self._network(pixels).to("cpu", copy=True)  # A view would keep every token.

    def refuse_as_judge_of(self, backbone: str) -> None:
        """A generator learns to please its discriminator's backbone, which thus flatters it."""
        model = Path(backbone).name
        with (
            suppress(OSError, safetensors.SafetensorError),
            safetensors.safe_open(backbone, "np") as opened,
        ):
            model = (opened.metadata() or {}).get("timm_model", model)
        is_dinov2 = isinstance(self._network, dinov2.Dinov2)
        own, other = ("dinov2", "inception") if is_dinov2 else ("inception", "dinov2")
        if own in model.lower():
            raise UsageError(
                f"The discriminator trains on {model}, so scores from {own} would flatter this "
                f"run. Pass --extractor {other}."
            )


def _network(path: Path, image_size: int) -> dinov2.Dinov2 | inception.Inception:
    weights, _ = pretrained.read_weights(path, "--extractor")
    with suppress(AssertionError, KeyError, RuntimeError, ValueError, ZeroDivisionError):
        if dinov2.MARK in weights:
            return dinov2.Dinov2(weights, image_size)
        if inception.MARK in weights:
            return inception.Inception(weights)
    raise UsageError(
        f"--extractor: {path} holds neither a DINOv2 as Hugging Face keeps it, nor the Inception "
        "of FID (which is not torchvision's).\n"
        "`gantrain fetch --extractor-out FILE` writes a file that will do."
    )
