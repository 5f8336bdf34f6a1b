"""Scores by the yardstick's `score.py`, which is independent of gantrain."""

import runpy
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import timm
import torch


class Judge:
    def __init__(self, script: Path, cache: Path):
        self._score, self._cache = runpy.run_path(str(script)), cache

    @cached_property
    def _model(self):
        return self._score["AutoModel"].from_pretrained("facebook/dinov2-small").eval()

    def features(self, folder: Path, size: int, count: int) -> torch.Tensor:
        return self._score["features"](self._model, folder, size, count)

    def real_features(self, folder: Path, size: int, count: int, compute=None) -> torch.Tensor:
        compute = compute or self.features
        name = f"{folder.parent.name}-{folder.name}-{size}-{count}-{compute.__name__}.pt"
        if not (path := self._cache / name).exists():
            torch.save(compute(folder, size, count), path)
        return torch.load(path)

    def second_opinion(self, reals: Path, fakes: Path, size: int, count: int) -> float:
        """fd in EfficientNet-B0's features: a judge favours runs that trained against its kind."""
        real = self.real_features(reals, size, count, self._b0)
        return self._score["frechet"](real, self._b0(fakes, size, count))

    def _b0(self, folder: Path, size: int, count: int) -> torch.Tensor:
        network = timm.create_model("efficientnet_b0.ra_in1k", pretrained=True, num_classes=0)
        network.eval().to(memory_format=torch.channels_last)

        def model(pixel_values):
            return SimpleNamespace(pooler_output=network(pixel_values))

        return self._score["features"](model, folder, size, count)

    def scores(self, reals: torch.Tensor, fakes: torch.Tensor) -> dict:
        names = {"fd": "frechet", "kd": "kernel_distance", "coverage": "coverage"}
        return {name: self._score[function](reals, fakes) for name, function in names.items()}


def novelty(training: torch.Tensor, held_out: torch.Tensor, fakes: torch.Tensor) -> float:
    """Samples' distance from the training set, over that of unseen reals. Copies give under 1."""
    fake, real = (torch.cdist(x, training).amin(1).median() for x in (fakes, held_out))
    return float(fake / real)


def class_accuracies(reals: list[torch.Tensor], fakes: list[torch.Tensor]) -> list[float]:
    """For each class, the share of its samples that a linear classifier of the reals puts in it."""
    x = torch.cat(reals)
    labels = torch.block_diag(*(torch.ones(len(side), 1) for side in reals)).to(x)
    mean = x.mean(0)
    gram = (x - mean).T @ (x - mean)
    ridge = gram.diagonal().mean() * torch.eye(len(gram))
    weights = torch.linalg.solve(gram + ridge, (x - mean).T @ labels)
    chosen = (((side - mean) @ weights).argmax(1) for side in fakes)
    return [float((picks == number).double().mean()) for number, picks in enumerate(chosen)]
