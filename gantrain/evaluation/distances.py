"""Distances between two sets of features [N, dim], computed in blocks to bound memory."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gantrain.runtime import console

MIN_PICTURES = 2
_BLOCK_PAIRS = 1 << 23
_PRECISION_NEIGHBOURS = 3  # Kynkäänniemi et al., 2019
_DENSITY_NEIGHBOURS = 5  # Naeem et al., 2020


def compare(reals: Tensor, fakes: Tensor) -> dict[str, float]:
    _, precision_radii, density_radii = knn_radii(reals)
    recall_radii = knn_radii(fakes)[1]
    recalled, covered = torch.zeros(2, len(reals), dtype=torch.bool, device=reals.device)
    precise = in_balls = 0
    for rows in _blocks(fakes, reals):
        distances = torch.cdist(fakes[rows], reals)  # [fakes, reals]
        precise += int((distances <= precision_radii).any(1).sum())
        recalled |= (distances <= recall_radii[rows, None]).any(0)
        inside = distances < density_radii
        in_balls += int(inside.count_nonzero())
        covered |= inside.any(0)
    return {
        "fd": frechet_distance(reals, fakes),
        "kd": kernel_distance(reals, fakes),
        "precision": precise / len(fakes),
        "recall": int(recalled.sum()) / len(reals),
        "density": in_balls / (min(_DENSITY_NEIGHBOURS, len(reals) - 1) * len(fakes)),
        "coverage": int(covered.sum()) / len(reals),
    }


def nearest(reals: Tensor, fakes: Tensor) -> tuple[Tensor, Tensor]:
    """Each fake's distance from its nearest real, and that real's row. Both are on the CPU."""
    fakes = fakes.to(reals.device)
    minima = [torch.cdist(fakes[rows], reals).min(1) for rows in _blocks(fakes, reals)]
    distances, rows = (torch.cat(parts).cpu() for parts in zip(*minima, strict=True))
    return distances, rows


def frechet_distance(reals: Tensor, fakes: Tensor) -> float:
    """|m1 - m2|² + tr(C1 + C2 - 2 (C1 C2)^½), of the sets' means and covariances."""
    if len(reals) * len(fakes) <= reals.shape[1] ** 2:
        return _frechet_distance_of_few(reals.cpu().double(), fakes.cpu().double())
    (real_mean, real_cov), (fake_mean, fake_cov) = _moments(reals), _moments(fakes)
    # C1^½ C2 C1^½ has the eigenvalues of C1 C2 and is symmetric, so they stay real when there
    # are fewer pictures than features.
    values, vectors = torch.linalg.eigh(real_cov)
    root = vectors * values.clamp_min(0).sqrt()
    cross = torch.linalg.eigvalsh(root.T @ fake_cov @ root).clamp_min(0).sqrt().sum()
    shift = (real_mean - fake_mean).square().sum()
    return max(0.0, float(shift + real_cov.trace() + fake_cov.trace() - 2 * cross))


def _frechet_distance_of_few(reals: Tensor, fakes: Tensor) -> float:
    """Sooner, for small sets: if C1 = AᵀA and C2 = BᵀB, tr (C1 C2)^½ sums ABᵀ's singular values."""
    a, b = ((x - x.mean(0)) / (len(x) - 1) ** 0.5 for x in (reals, fakes))
    shift = (reals.mean(0) - fakes.mean(0)).square().sum()
    cross = torch.linalg.svdvals(a @ b.T).sum()
    return max(0.0, float(shift + a.square().sum() + b.square().sum() - 2 * cross))


def kernel_distance(reals: Tensor, fakes: Tensor) -> float:
    """The unbiased MMD² under KID's kernel, over all pairs: random subsets would add noise."""
    return _mean_kernel(reals) + _mean_kernel(fakes) - 2 * _mean_kernel(reals, fakes)


def _moments(features: Tensor) -> tuple[Tensor, Tensor]:
    parts = features.cpu().split(4096)  # MPS has no float64.
    mean = torch.stack([part.double().sum(0) for part in parts]).sum(0) / len(features)
    scatter = torch.zeros(len(mean), len(mean), dtype=torch.float64)
    for part in parts:
        centred = part.double() - mean
        scatter.addmm_(centred.T, centred)
    return mean, scatter / (len(features) - 1)


def _mean_kernel(x: Tensor, y: Tensor | None = None) -> float:
    """Over all pairs of `x` and `y`; without `y`, over the pairs of distinct members of `x`."""
    columns = x if y is None else y
    total = 0.0
    for rows in _blocks(x, columns):
        kernel = (x[rows] @ columns.T).div_(x.shape[1]).add_(1).pow_(3)
        if y is None:
            kernel.diagonal(rows.start).zero_()
        total += float(kernel.sum(1).cpu().double().sum())
    return total / (len(x) * (len(columns) - (y is None)))


def knn_radii(features: Tensor) -> Tensor:
    """[3, N]: each point's distance from its 1st, 3rd (precision) and 5th (density) neighbour."""
    ranks = [min(k, len(features) - 1) for k in (1, _PRECISION_NEIGHBOURS, _DENSITY_NEIGHBOURS)]
    radii = features.new_empty(len(features), len(ranks))
    for rows in _blocks(features, features):
        nearest = torch.cdist(features[rows], features).topk(max(ranks) + 1, largest=False)
        radii[rows] = nearest.values[:, ranks]  # Neighbour 0 is the point itself.
    return radii.T.contiguous()


def _blocks(rows: Tensor, columns: Tensor) -> Iterator[slice]:
    step = max(1, _BLOCK_PAIRS // len(columns))
    with console.progress_bar("Comparing", len(rows), " pictures", delay=1, leave=False) as bar:
        for start in range(0, len(rows), step):
            yield slice(start, start + step)
            bar.update(min(step, len(rows) - start))
