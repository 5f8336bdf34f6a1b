"""Pairing, the weight schedule and Muon's update."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gantrain.training.muon import orthogonalized
from gantrain.training.pairing import CODES, Pairing, with_classes
from gantrain.training.regularizers import ForwardPass
from gantrain.training.schedule import WeightSchedule
from tests.training.test_step import make_trainer, reals_for  # noqa: F401


def reals(count, seed=0):
    """Whose features vary along a few directions, by very different amounts."""
    torch.manual_seed(99)
    mixing = torch.randn(12, 48 + 20) * torch.logspace(0, -1, 12)[:, None]
    torch.manual_seed(seed)
    pixels, features = (torch.randn(count, 12) @ mixing + 3).split([48, 20], 1)
    images = F.interpolate(pixels.view(-1, 3, 4, 4), 16)
    return ForwardPass(images, [images, features[:, :, None, None].expand(-1, -1, 2, 2)], [])


def calibrated(data_size, labels=None, sample=None):
    classes = 0 if labels is None else labels.shape[1]
    pairing = Pairing(feature_channels=[20], classes=classes, codes=8, noise=0.5)
    pairing.calibrate([sample or reals(400)], labels, data_size)
    return pairing


def test_paired_latents_are_standard_normal_and_tell_of_their_real():
    pairing, fresh = calibrated(400), reals(4000, seed=1)
    for codes in pairing.codes(reals(1600, seed=2), None).split(16):
        pairing.observe(with_classes(codes, None), [])
    z, again = (
        pairing.latents(torch.randn(4000, 10), pairing.codes(fresh, None)) for _ in range(2)
    )
    torch.testing.assert_close(z.T.cov(), torch.eye(10), atol=0.15, rtol=0)
    expected = torch.tensor([0.75] * 8 + [0.0] * 2)
    torch.testing.assert_close((z * again).mean(0), expected, atol=0.07, rtol=0)


@pytest.mark.parametrize(("data_size", "codes"), [(1, 0), (24, 3), (1000, 8)])
def test_a_small_data_set_gets_a_short_code(data_size, codes):
    assert calibrated(data_size).signal.count_nonzero() == codes


def test_a_small_data_set_gets_few_components_and_a_guide_is_left_out_of_the_code():
    sample = reals(400)
    pairing = Pairing(feature_channels=[], classes=0, codes=8, noise=0.5, guided=1, components=9)
    pairing.calibrate([sample], None, 24, guides := sample.images[:, :1])
    assert (pairing.clusters.norm(dim=1) < 100).sum() == 3
    sample.images[:, 1:].add_(torch.randn(400, 2, 1, 1))
    pairing.calibrate([sample], None, 400, guides)
    both = torch.stack([pairing.codes(sample, None, guides)[:, 0], guides[:, 0, 0, 0]])
    assert both.corrcoef()[0, 1].abs() < 0.05


def test_the_pixel_loss_asks_for_layout_and_leaves_texture_free():
    pairing = Pairing(
        feature_channels=[], classes=0, codes=1, noise=0, pixel_weight=4, pixel_side=4
    )
    real = reals(2)
    texture, shifted = (
        pairing.losses(real, real._replace(images=real.images + change))["pair_pixel_loss"].item()
        for change in (torch.tensor([1.0, -1.0]).repeat(8), 0.5)
    )
    assert (texture, shifted) == pytest.approx((0, 2), abs=1e-4)


def test_a_code_does_not_give_the_class_away():
    labels = torch.eye(2).repeat(200, 1)
    sample = reals(400)
    sample.images.add_(5 * labels[:, :1, None, None])
    pairing = calibrated(400, labels, sample)
    z = pairing.latents(torch.randn(400, 8), pairing.codes(sample, labels))
    assert (z[0::2].mean(0) - z[1::2].mean(0)).abs().max() < 0.4


def test_aligned_codes_agree_with_those_of_other_axes():
    pairing, sample = calibrated(400), reals(400)
    theirs = pairing.axes @ torch.linalg.qr(torch.randn(8, 8)).Q
    pairing.align_to(theirs)
    offsets = pairing._describe(sample) - pairing.center[0]
    torch.testing.assert_close(offsets @ pairing.axes, offsets @ theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("size", [2, 4, 16])
def test_latents_are_standard_normal_at_any_micro_batch_size_though_the_features_drift(size):
    pairing, latents = calibrated(400), []
    for step in (1.5 * pairing.codes(reals(8000, seed=1), None) + 2).split(16):
        parts = step.split(size)
        latents += [pairing.latents(torch.randn(size, 8), codes) for codes in parts]
        pairing.observe(with_classes(step, None), [])
    z = torch.cat(latents)[2000:]
    assert z.mean(0).abs().max() < 0.1 and (z.std(0) - 1).abs().max() < 0.1
    assert z.pow(4).mean().item() == pytest.approx(3, abs=0.3)


def test_a_step_takes_in_the_codes_of_all_its_micro_batches(make_trainer):  # noqa: F811
    def moments(**flags):
        trainer = make_trainer("fast", backbone="none", **flags)
        pairing = trainer.method.pairing
        pairing.axes.copy_(torch.eye(*pairing.axes.shape))
        assert CODES not in trainer.train(reals_for(trainer))
        return pairing.moments, trainer.generator_ema.prior.moments

    whole = moments(batch_size=8)
    assert whole[0][1].abs().min() > 0 and whole[1][:, 0, 0].max() > 8
    torch.testing.assert_close(moments(batch_size=2, gradient_accumulate_every=4), whole)


def test_a_pair_is_augmented_alike(make_trainer):  # noqa: F811
    trainer = make_trainer("fast", aug_prob=1.0)
    [batch] = trainer.micro_batches(reals_for(trainer))
    trainer.objectives._generate = lambda *inputs: batch.reals
    real = trainer.objectives.reals(batch)
    fake = trainer.objectives.fakes(batch, trainer.objectives.codes(batch, real))
    assert torch.equal(fake.features[0], real.features[0])
    assert not torch.equal(real.features[0], batch.reals)


def test_normalised_weights_keep_their_norm_while_their_steps_decay(make_trainer):  # noqa: F811
    def change_at(step):
        trainer = make_trainer("fast", backbone="none")
        trainer.progress.step, weight = step, trainer.generator.blocks[0].conv.weight
        before = weight.detach().clone()
        trainer.train(reals_for(trainer))
        for network in (trainer.generator, trainer.discriminator):
            rms = [w.square().mean().sqrt().item() for w in network.normalized_weights()]
            assert rms == pytest.approx([0.1] * len(rms))
        return (weight - before).norm().item()

    assert change_at(990) / change_at(3990) == pytest.approx(2, rel=0.02)
    assert WeightSchedule(0.1, {}, 10, 1000).decay(10**6) == 0.1


def test_rescaling_changes_no_output(make_trainer):  # noqa: F811
    trainer = make_trainer("fast", guides="maps")
    trainer.train(reals_for(trainer))
    generator, z, guides = trainer.generator, torch.randn(4, 64), torch.randn(4, 1, 32, 32)
    before = torch.manual_seed(0) and generator(z, None, guides)
    generator.rescale_normalized_weights(3.0)
    after = torch.manual_seed(0) and generator(z, None, guides)
    torch.testing.assert_close(after, before, atol=1e-3, rtol=0)


def test_muons_update_keeps_the_directions_and_levels_their_sizes():
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(rows, 8)).Q for rows in (8, 45))
    grad = (left * torch.logspace(0, -1.3, 8) @ right.T).view(8, 3, 3, 5).permute(0, 3, 1, 2)
    [update] = orthogonalized([grad])
    singular = left.T @ update.permute(0, 2, 3, 1).flatten(1) @ right
    torch.testing.assert_close(singular, singular.diag().diag(), atol=1e-2, rtol=0)
    assert singular.diag().min() > 0.5 * singular.max()
    assert np.isclose(update.square().mean(), 1)


def test_position_embeddings_tell_the_same_patch_in_two_places_apart(make_trainer):  # noqa: F811
    trainer = make_trainer("fast")
    discriminator = trainer.discriminator
    features = [
        torch.ones_like(x) for x in discriminator.extract_features(torch.zeros(1, 3, 32, 32))
    ]
    assert discriminator(features)[-1].std() < 1e-6
    trainer.train(reals_for(trainer))
    assert discriminator(features)[-1].std() > 1e-4


def test_the_discriminator_judges_both_of_a_pair_by_its_code(make_trainer):  # noqa: F811
    trainer = make_trainer("fast")
    trainer.method.pairing.signal.fill_(0.9)
    [batch] = trainer.micro_batches(reals_for(trainer))
    given, forward = [], trainer.discriminator.forward
    trainer.discriminator.forward = lambda x, labels: given.append(labels) or forward(x, labels)
    trainer.objectives.discriminator(batch, None)
    for_reals, for_fakes = given
    assert torch.equal(for_reals, for_fakes) and for_reals.std(0).min() > 0
    features = trainer.objectives.reals(batch).features
    own, others = (forward(features, codes) for codes in (for_reals, for_reals.roll(1, 0)))
    assert not any(map(torch.allclose, own, others))
    assert all(map(torch.equal, forward(features), forward(features, 0 * for_reals)))


def test_numbers_that_hold_no_code_are_hidden_from_the_discriminator():
    labels = calibrated(24).labels_with_code(torch.randn(2, 10), torch.eye(2))
    assert labels[:, :3].all() and not labels[:, 3:8].any()
    assert torch.equal(labels[:, 8:], torch.eye(2))
