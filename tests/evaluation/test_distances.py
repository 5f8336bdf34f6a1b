import numpy as np
import pytest
import torch
from torch_fidelity import metric_fid, metric_kid, metric_prc

from gantrain.evaluation import distances
from gantrain.evaluation.extractors import Extractor
from tests.support import draw_picture


def features(real_count, fake_count, width):
    random = torch.Generator().manual_seed(real_count)
    mixing = torch.randn(width, width, generator=random) / width**0.5
    reals = torch.randn(real_count, width, generator=random) @ mixing
    return reals, (0.2 + 0.9 * torch.randn(fake_count, width, generator=random)) @ mixing


@pytest.fixture(params=[1 << 23, 1000], ids=["one block", "many blocks"])
def _blocks(request, monkeypatch):
    monkeypatch.setattr(distances, "_BLOCK_PAIRS", request.param)


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize(("count", "width"), [(300, 16), (20, 64)])
def test_distances_agree_with_torch_fidelity(count, width):
    reals, fakes = features(count, count, width)
    sides = reals.double(), fakes.double()
    moments = map(metric_fid.fid_features_to_statistics, sides)
    fid = metric_fid.fid_statistics_to_metric(*moments, verbose=False)
    kid = metric_kid.kid_features_to_metric(*sides, kid_subsets=1, kid_subset_size=count)
    precision, recall = metric_prc.calculate_precision_recall_full(fakes, reals)
    theirs = {
        "fd": fid["frechet_inception_distance"],
        "kd": kid["kernel_inception_distance_mean"],
        "precision": precision,
        "recall": recall,
    }
    ours = distances.compare(reals, fakes)
    assert precision != recall
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=1e-3)


@pytest.mark.usefixtures("_blocks")
def test_density_coverage_and_neighbours_follow_their_definitions():
    reals, fakes = features(120, 70, 8)
    between = np.linalg.norm(fakes.numpy()[:, None] - reals.numpy(), axis=2)
    among = np.sort(np.linalg.norm(reals.numpy()[:, None] - reals.numpy(), axis=2))
    inside = between < among[:, 5]

    metrics, (gaps, nearest) = distances.compare(reals, fakes), distances.nearest(reals, fakes)
    assert metrics["density"] == pytest.approx(inside.sum() / (5 * 70))
    assert metrics["coverage"] == pytest.approx(inside.any(0).mean())
    assert nearest.tolist() == between.argmin(1).tolist()
    assert gaps.numpy() == pytest.approx(between.min(1), rel=1e-3)


def test_no_more_than_a_block_of_pairs_is_ever_held(monkeypatch):
    sizes, cdist = [], torch.cdist
    monkeypatch.setattr(distances, "_BLOCK_PAIRS", 1000)
    monkeypatch.setattr(torch, "cdist", lambda a, b: sizes.append(len(a) * len(b)) or cdist(a, b))
    distances.compare(*features(200, 300, 4))
    assert 0 < max(sizes) <= 1000


def test_dinov2_gives_the_features_that_transformers_gives(extractor):
    from PIL import Image
    from transformers import Dinov2Model

    pictures = [draw_picture(seed, (32, 32)) for seed in range(3)]
    (ours,) = Extractor(str(extractor), 32, torch.device("cpu")).features(map(np.array, pictures))

    large = np.stack([picture.resize((112, 112), Image.Resampling.BICUBIC) for picture in pictures])
    pixels = (large / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    network = Dinov2Model.from_pretrained(extractor.parent)
    theirs = network(torch.from_numpy(pixels).float().permute(0, 3, 1, 2)).pooler_output
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
