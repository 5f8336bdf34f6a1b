import pytest
import torch
import torch.nn.functional as F

from tests.support import differing, saved
from tests.training.test_step import reals_for


@pytest.mark.parametrize(("flag", "gamma"), [("auto", 0.5), (3.0, 3.0)])
def test_its_losses_and_penalties_equal_their_formulas(make_trainer, flag, gamma):
    trainer = make_trainer("r3gan", r1_gamma=flag, aug_types=())
    for parameter in trainer.discriminator.parameters():  # Its blocks start as the identity.
        parameter.data += 0.05 * torch.randn_like(parameter)
    [batch] = trainer.micro_batches(reals_for(trainer))
    kept = []
    total, metrics = trainer.objectives.discriminator(batch, kept)

    reals, fakes = (side.images.detach().requires_grad_() for side in kept)
    real, fake = (trainer.discriminator([images])[0] for images in (reals, fakes))
    r1, r2 = (
        torch.autograd.grad(logits.sum(), images, create_graph=True)[0].square().sum((1, 2, 3))
        for logits, images in ((real, reals), (fake, fakes))
    )
    expected = (F.softplus(-(real - fake))[:, 0] + gamma / 2 * (r1 + r2)).mean()
    torch.testing.assert_close(total, expected)
    torch.testing.assert_close(metrics["r2"], gamma / 2 * r2.mean())
    weights = list(trainer.discriminator.parameters())
    grads = (torch.autograd.grad(loss, weights) for loss in (total, expected))
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(
        trainer.objectives.generator(batch, kept, 0)[0], F.softplus(real - fake).mean()
    )


def test_it_resumes_exactly_and_generates(gantrain, train):
    flags = ["--recipe", "r3gan", "--image-size", 16, "--aug-prob", 0.5, "--extractor", "none"]
    train(2, *flags, "--name", "unbroken")
    train(1, *flags)
    train(2, *flags)
    assert differing(saved(), saved("unbroken")) == []
    gantrain("generate", "--seeds", 0)
