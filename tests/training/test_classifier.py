"""The auxiliary classifier of a conditional `fast` run."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gantrain.networks.fast.transfer import discriminator_weights
from gantrain.networks.transfer import Change
from tests.training.test_step import make_trainer, reals_for  # noqa: F401


@pytest.fixture
def trainer(make_trainer):  # noqa: F811
    return make_trainer("fast", conditional=True, guides="maps", aug_types=())


def test_it_learns_the_classes_of_the_reals(trainer):
    batch = reals_for(trainer)
    batch = batch._replace(pixels=batch.pixels * batch.labels[:, None, None].astype(np.uint8))
    trainer.calibrate(batch)
    losses = [trainer.train(batch)["real_class_loss"] for _ in range(5)]
    assert losses[0] == pytest.approx(np.log(3)) and losses[-1] < 0.95 * losses[0]
    [reals] = trainer.micro_batches(batch)
    logits = trainer.discriminator.class_logits(trainer.objectives.reals(reals).features)
    assert logits.argmax(1).tolist() == [0, 1, 2, 0]


def test_its_loss_on_fakes_trains_the_generator_alone(trainer):
    classifier = torch.nn.init.normal_(trainer.discriminator.classifier)
    [batch] = trainer.micro_batches(reals_for(trainer))
    loss, metrics = trainer.objectives.generator(batch, None, 0)
    torch.testing.assert_close(loss, sum(metrics.values()))
    weights = [trainer.generator.embedding, classifier]
    grads = torch.autograd.grad(metrics["fake_class_loss"], weights, allow_unused=True)
    assert grads[0].any() and grads[1] is None


def test_the_generator_bears_its_whole_cross_entropy(trainer):
    torch.nn.init.normal_(trainer.discriminator.classifier)
    [batch] = trainer.micro_batches(reals_for(trainer))
    shared = []
    trainer.objectives.discriminator(batch, shared)
    _, metrics = trainer.objectives.generator(batch, shared, 0)
    logits = trainer.discriminator.class_logits(shared[1].features)
    torch.testing.assert_close(metrics["fake_class_loss"], F.cross_entropy(logits, batch.labels))


@pytest.mark.parametrize("flags", [{}, {"conditional": True, "backbone": "none"}])
def test_it_needs_classes_and_a_backbone(make_trainer, flags):  # noqa: F811
    trainer = make_trainer("fast", **flags)
    assert "real_class_loss" not in trainer.train(reals_for(trainer))


def test_fine_tuning_keeps_the_rows_of_known_classes(trainer):
    old = {name: torch.randn_like(x) for name, x in trainer.discriminator.state_dict().items()}
    description = {"channels": 3, "guided": True, "classes": 3, "code_dim": 12}
    change = Change(description, description, [2, None, 0])
    rows = discriminator_weights(old, trainer.discriminator, change)["classifier"]
    assert torch.equal(rows[[0, 2]], old["classifier"][[2, 0]]) and not rows[1].any()
