"""stylegan2_pytorch's flags for the networks, on the stylegan2 recipe."""

import copy

import pytest
import torch

from gantrain.networks.ops.attention import Attention
from gantrain.networks.ops.quantizer import CODE_RATE, Quantizer
from tests.foreign import QUICKLY
from tests.support import differing, saved
from tests.training.test_step import (
    make_trainer,  # noqa: F401
    reals_for,
    state_of,
)

EVERYTHING = {"attn_layers": (1, 3), "fq_layers": (2,), "fq_dict_size": 16, "no_const": True}
SMALL = {"aug_types": (), "batch_size": 2, "network_capacity": 2, "fmap_max": 8}


@pytest.fixture
def small_trainer(make_trainer):  # noqa: F811
    return lambda **overrides: make_trainer("stylegan2", **SMALL, **overrides)


def after_two_steps(trainer):
    trainer.progress.step = 1  # Penalties take long.
    for _ in range(2):
        trainer.train(reals_for(trainer))
    torch.manual_seed(0)
    return trainer.generator.eval()(trainer.generator.random_latents(2))


@pytest.mark.parametrize(
    ("flag", "base"),
    [
        ({"lr_mlp": 0.1}, {}),
        ({"mixed_prob": 0.0}, {}),
        ({"no_const": True}, {}),
        ({"attn_layers": (2,)}, {"attn_layers": (3,)}),
        ({"fq_layers": (2,)}, {"fq_layers": (3,)}),
        ({"fq_dict_size": 4}, {"fq_layers": (3,)}),
    ],
)
def test_each_flag_changes_the_pictures(small_trainer, flag, base):
    plain, changed = (small_trainer(**overrides) for overrides in (base, base | flag))
    assert not torch.allclose(after_two_steps(plain), after_two_steps(changed), atol=1e-3)


def test_layers_are_counted_from_the_largest_and_all_of_them_learn(small_trainer):
    trainer = small_trainer(**EVERYTHING)
    before = state_of(trainer)
    after_two_steps(trainer)
    learnt = set(differing(before, state_of(trainer)))
    added = {
        name
        for name in before
        if name.startswith(("generator.", "discriminator."))
        and {"attention", "quantiser", "start"} & set(name.split("."))
    }
    assert added <= learnt and "generator.synthesis.b4.const" not in before
    assert {name.rsplit(".", 1)[0] for name in added if name.endswith(("out.bias", "codes"))} == {
        *(f"generator.synthesis.b{size}.attention.out" for size in (32, 8)),
        *(f"discriminator.b{size}.attention.out" for size in (32, 8)),
        "discriminator.b16.quantiser",
    }


def test_a_layer_that_the_networks_lack_is_refused(train):
    for flag in ("--attn-layers", "--fq-layers"):
        assert "the layers are 1 to 3" in train(1, flag, "[1,4]", status=2).err


def test_a_run_with_all_of_them_resumes_exactly(train):
    flags = ["--attn-layers", "[2,3]", "--fq-layers", 2, "--no-const", "--lr-mlp", 0.1]
    flags += ["--mixed-prob", 0.5, *QUICKLY]
    train(2, *flags, "--name", "unbroken")
    train(1, *flags)
    train(2, *QUICKLY)
    assert differing(saved(), saved("unbroken")) == []


def test_nothing_drifts_with_a_pass(small_trainer):
    keeping, replaying = (small_trainer(**EVERYTHING) for _ in range(2))
    [batch] = keeping.micro_batches(reals_for(keeping))
    keeping.update_networks([batch])
    replaying.update_networks([batch, batch])
    assert differing(state_of(keeping), state_of(replaying)) == []


def test_they_run_in_16_bits(small_trainer):
    full, half = (small_trainer(precision=p, **EVERYTHING) for p in ("fp32", "bf16"))
    expected = full.train(reals_for(full))["discriminator_loss"]
    assert half.train(reals_for(half))["discriminator_loss"] == pytest.approx(expected, rel=0.1)


def test_attention_reaches_across_the_map():
    torch.manual_seed(0)
    x = torch.randn(1, 4, 8, 8, requires_grad=True)
    Attention(4, heads=1, equalised=False)(x)[0, 0, 0, 0].backward()
    assert x.grad[0, :, 7, 7].abs().sum() > 0


def test_a_quantiser_gives_the_nearest_codes_and_passes_gradients_straight():
    torch.manual_seed(0)
    quantiser, x = Quantizer(3, 5), torch.randn(2, 3, 4, 4, requires_grad=True)
    before = copy.deepcopy(quantiser.state_dict())
    quantised, loss = quantiser(x)
    codes, features = quantiser.codes * CODE_RATE, x.permute(0, 2, 3, 1)
    nearest = codes[torch.cdist(features, codes).argmin(3)]
    torch.testing.assert_close(quantised.permute(0, 2, 3, 1), nearest)
    torch.testing.assert_close(loss, (nearest - features).square().mean())
    direction = torch.randn_like(x)
    torch.testing.assert_close(torch.autograd.grad(quantised, x, direction)[0], direction)
    torch.testing.assert_close(quantiser.state_dict(), before, atol=0, rtol=0)


def test_codes_that_nothing_chooses_come_into_use():
    torch.manual_seed(0)
    quantiser, x = Quantizer(8, 16), 0.3 * torch.randn(4, 8, 8, 8) + 2
    optimizer = torch.optim.RMSprop(quantiser.parameters(), 2.5e-3)  # Adam, with a first beta of 0

    def in_use():
        return len(quantiser(x)[0].permute(0, 2, 3, 1).flatten(0, 2).unique(dim=0))

    assert in_use() < 4
    for _ in range(400):
        optimizer.zero_grad()
        quantiser(x)[1].backward()
        optimizer.step()
    assert in_use() >= 12 and quantiser(x)[1] < 0.09
