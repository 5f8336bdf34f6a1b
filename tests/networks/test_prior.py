"""The mixture that carries normal latents to the codes of real pictures."""

import pytest
import torch
import torch.nn.functional as F

from gantrain.networks.prior import MixturePrior

CENTRES = torch.tensor([[3.0, 0.0], [-1.0, 2.0]])


def fitted(classes=0):
    """Three codes in four lie around the first centre. With classes, the cluster is the class."""
    torch.manual_seed(0)
    prior = MixturePrior(components=3, codes=2, classes=classes)
    members = F.one_hot((torch.rand(4000) > 0.75).long(), 3).float()
    codes = members[:, :2] @ CENTRES + 0.3 * torch.randn(4000, 2)
    prior.observe(members, codes, torch.tensor([0.0, 0.16]), members[:, :classes])
    prior.calibrate()
    return prior


def test_an_untrained_prior_changes_nothing():
    prior, z = MixturePrior(4, 5, classes=2), torch.randn(8, 7)
    prior.calibrate()
    torch.testing.assert_close(prior(z, torch.eye(2).repeat(4, 1)), z, atol=1e-4, rtol=0)


def test_latents_land_in_the_clusters_with_their_shares_and_spreads():
    moved = fitted()(z := torch.randn(4000, 3), None)
    distances, nearest = torch.cdist(moved[:, :2], CENTRES).min(1)
    assert (distances < 1.5).float().mean() > 0.97
    assert nearest.float().mean().item() == pytest.approx(0.25, abs=0.04)
    assert moved[nearest == 0, :2].std(0).tolist() == pytest.approx([0.3, 0.5], abs=0.1)
    assert torch.equal(moved[:, 2], z[:, 2])


def test_each_class_prefers_its_own_clusters():
    prior, z = fitted(classes=2), torch.randn(1000, 2)
    for index, labels in enumerate(torch.eye(2)):
        nearest = torch.cdist(prior(z, labels.expand(1000, -1)), CENTRES).argmin(1)
        assert (nearest == index).float().mean() > 0.85


def test_a_loosened_prior_is_the_same_until_new_codes_replace_it():
    prior, z = fitted(), torch.randn(100, 2)
    before = prior(z, None)
    prior.loosen()
    prior.calibrate()
    torch.testing.assert_close(prior(z, None), before, atol=0.01, rtol=0)
    members = F.one_hot(torch.full([200], 2)).float()
    prior.observe(members, torch.randn(200, 2) - 9, torch.zeros(2), members[:, :0])
    prior.calibrate()
    assert prior(z, None).median() < -8
