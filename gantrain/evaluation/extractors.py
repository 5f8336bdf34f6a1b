"""The feature extractor that pictures are compared in: DINOv2 or Inception."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors
import torch
from torch import Tensor

from gantrain.errors import UsageError, command, setting
from gantrain.evaluation import dinov2, inception
from gantrain.evaluation.picture_sets import to_rgb
from gantrain.networks.backbone import pretrained
from gantrain.runtime import console, downloads
from gantrain.runtime.seeding import seeded

_DINOV2 = "facebook/dinov2-small", "the scoring network dinov2-small"


def check_available(choice: str) -> None:
    """Raise if the weights are neither here nor within reach. Nothing is downloaded."""
    if choice == "dinov2":
        downloads.cached_or_reachable(*_DINOV2, _cures(choice))
    elif choice == "inception":
        inception.locate(_cures(choice))
    elif not Path(choice).is_file():
        raise UsageError(
            f"{setting('extractor', choice)} is not dinov2, inception or an existing file."
        )


def _cures(choice: str) -> str:
    fetch = command("fetch", extractor=choice, extractor_out="FILE")
    return (
        f"  on another machine, run `{fetch}`, copy FILE here, and pass "
        f"{setting('extractor', 'FILE')}."
    )


def weights_file(choice: str) -> Path:
    if choice == "dinov2":
        return downloads.from_hub(*_DINOV2, _cures(choice))
    if choice == "inception":
        return inception.standard_weights(_cures(choice))
    check_available(choice)
    return Path(choice)


class Extractor:
    """A frozen network. Two extractors with the same `name` give the same features."""

    def __init__(self, choice: str, longest_side: int, device: torch.device) -> None:
        path = weights_file(choice)
        with seeded("unused initial weights"):
            self._network = _load_network(path, longest_side)
        self._network.requires_grad_(False).eval().to(device)
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()[:8]
        self.name = f"{self._network.name} ({sha256})"
        self.is_standard_inception = choice == "inception" or sha256 == inception.STANDARD_HASH
        self.device = device
        self.batch_size = 8 if device.type == "cpu" else 64

    def features(self, pictures: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """uint8 [H, W, C] to features [N, dim] on the CPU, a batch at a time."""
        inputs = (self._network.preprocess(to_rgb(picture)) for picture in pictures)
        while batch := list(itertools.islice(inputs, self.batch_size)):
            pixels = torch.from_numpy(np.stack(batch)).to(self.device).permute(0, 3, 1, 2)
            yield self._network(pixels).to("cpu", copy=True)  # A view would keep every token.

    def all_features(self, pictures: Iterable[np.ndarray], count: int | None = None) -> Tensor:
        """[N, dim] on the CPU. `count` is for the progress bar."""
        bar = console.progress_bar(
            "Samples", count, " pictures", iterable=pictures, delay=1, leave=False
        )
        content = bytearray()  # Keeping many small tensors would fragment the heap.
        for batch in self.features(bar):
            content += batch.numpy().tobytes()
        return torch.frombuffer(content, dtype=torch.float32).view(-1, batch.shape[1])

    def check_independent_of(self, backbone: str) -> None:
        """A generator learns to fool its discriminator's backbone, which would overrate it."""
        model = "+".join(backbone_models(backbone))
        is_dinov2 = isinstance(self._network, dinov2.Dinov2)
        own, other = ("dinov2", "inception") if is_dinov2 else ("inception", "dinov2")
        if own in model.lower():
            raise UsageError(
                f"The discriminator trains on {model}, so scores from {own} would overrate this "
                f"run. Pass {setting('extractor', other)}."
            )


def backbone_models(backbone: str) -> list[str]:
    """The names of the networks that a discriminator's `backbone` setting stands for."""
    models = Path(backbone).name
    with (
        suppress(OSError, safetensors.SafetensorError),
        safetensors.safe_open(backbone, "np") as opened,
    ):
        models = (opened.metadata() or {}).get("timm_model", models)
    return models.split("+")


def _load_network(path: Path, longest_side: int) -> dinov2.Dinov2 | inception.Inception:
    weights, _ = pretrained.read_weights(path, setting("extractor"))
    with suppress(AssertionError, KeyError, RuntimeError, ValueError, ZeroDivisionError):
        if dinov2.IDENTIFYING_KEY in weights:
            return dinov2.Dinov2(weights, longest_side)
        if inception.IDENTIFYING_KEY in weights:
            return inception.Inception(weights)
    raise UsageError(
        f"{setting('extractor')}: {path} holds neither a DINOv2 in Hugging Face's format, nor the "
        "Inception of FID (which is not torchvision's).\n"
        f"`{command('fetch', extractor_out='FILE')}` writes a valid file."
    )
