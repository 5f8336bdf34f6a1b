"""Distances between two sets of features [N, width]. No more than a block of pairs is ever held."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gantrain.runtime import console

FEWEST = 2  # pictures in a set
_BLOCK_PAIRS = 1 << 23
_PRECISION_NEIGHBOURS = 3  # Kynkäänniemi et al., 2019
_DENSITY_NEIGHBOURS = 5  # Naeem et al., 2020


class Comparison(NamedTuple):
    numbers: dict[str, float]
    nearest: Tensor  # for each fake, the number of the nearest real
    closeness: Tensor  # its distance from that real, over that real's from the next real


def compare(reals: Tensor, fakes: Tensor) -> Comparison:
    real_radii, fake_radii = _radii(reals), _radii(fakes)
    (spacing, precision_radii, density_radii), recall_radii = real_radii, fake_radii[1]
    # Anything at all is nearer to an outlier than the other reals are, so those get the median.
    spacing = spacing.clamp_max(spacing.median()).clamp_min(1e-12)
    recalled, covered = torch.zeros(2, len(reals), dtype=torch.bool, device=reals.device)
    precise, within, nearest, closeness = 0, 0, [], []
    for rows in _blocks(fakes, reals):
        distances = torch.cdist(fakes[rows], reals)  # [fakes, reals]
        precise += int((distances <= precision_radii).any(1).sum())
        recalled |= (distances <= recall_radii[rows, None]).any(0)
        inside = distances < density_radii
        within += int(inside.count_nonzero())
        covered |= inside.any(0)
        least = distances.min(1)
        nearest.append(least.indices)
        closeness.append(least.values / spacing[least.indices])
    numbers = {
        "fd": frechet_distance(reals, fakes),
        "kd": kernel_distance(reals, fakes),
        "precision": precise / len(fakes),
        "recall": int(recalled.sum()) / len(reals),
        "density": within / (min(_DENSITY_NEIGHBOURS, len(reals) - 1) * len(fakes)),
        "coverage": int(covered.sum()) / len(reals),
    }
    return Comparison(numbers, torch.cat(nearest).cpu(), torch.cat(closeness).cpu())


def frechet_distance(reals: Tensor, fakes: Tensor) -> float:
    """|m1 - m2|² + tr(C1 + C2 - 2 (C1 C2)^½), of the sets' means and covariances."""
    (real_mean, real_cov), (fake_mean, fake_cov) = _moments(reals), _moments(fakes)
    # C1^½ C2 C1^½ has the eigenvalues of C1 C2 and is symmetric, so they stay real when there
    # are fewer pictures than features.
    values, vectors = torch.linalg.eigh(real_cov)
    root = vectors * values.clamp_min(0).sqrt()
    cross = torch.linalg.eigvalsh(root.T @ fake_cov @ root).clamp_min(0).sqrt().sum()
    shift = (real_mean - fake_mean).square().sum()
    return max(0.0, float(shift + real_cov.trace() + fake_cov.trace() - 2 * cross))


def kernel_distance(reals: Tensor, fakes: Tensor) -> float:
    """The unbiased MMD² under KID's kernel. All pairs count, so no random subsets add noise."""
    return _mean_kernel(reals) + _mean_kernel(fakes) - 2 * _mean_kernel(reals, fakes)


def _moments(features: Tensor) -> tuple[Tensor, Tensor]:
    parts = features.cpu().split(4096)  # Apple's GPUs have no float64.
    mean = torch.stack([part.double().sum(0) for part in parts]).sum(0) / len(features)
    scatter = torch.zeros(len(mean), len(mean), dtype=torch.float64)
    for part in parts:
        centred = part.double() - mean
        scatter.addmm_(centred.T, centred)
    return mean, scatter / (len(features) - 1)


def _mean_kernel(one: Tensor, other: Tensor | None = None) -> float:
    """Over the pairs of two sets, or over those of different members of one."""
    partners = one if other is None else other
    total = 0.0
    for rows in _blocks(one, partners):
        kernel = (one[rows] @ partners.T).div_(one.shape[1]).add_(1).pow_(3)
        if other is None:
            kernel.diagonal(rows.start).zero_()
        total += float(kernel.sum(1).cpu().double().sum())
    return total / (len(one) * (len(partners) - (other is None)))


def _radii(features: Tensor) -> Tensor:
    """[3, N]: how far each is from its first neighbour, from precision's, and from density's."""
    ranks = [min(k, len(features) - 1) for k in (1, _PRECISION_NEIGHBOURS, _DENSITY_NEIGHBOURS)]
    radii = features.new_empty(len(features), len(ranks))
    for rows in _blocks(features, features):
        nearest = torch.cdist(features[rows], features).topk(max(ranks) + 1, largest=False)
        radii[rows] = nearest.values[:, ranks]  # Each is its own neighbour number 0.
    return radii.T.contiguous()


def _blocks(one: Tensor, other: Tensor) -> Iterator[slice]:
    step = max(1, _BLOCK_PAIRS // len(other))
    with console.progress_bar("Comparing", len(one), " pictures", delay=1, leave=False) as bar:
        for start in range(0, len(one), step):
            yield slice(start, start + step)
            bar.update(min(step, len(one) - start))
