import pytest
import torch
import torch.nn.functional as F

from gantrain.networks.fast.generator import plain_upsample_and_convolve, upsample_and_convolve
from gantrain.networks.ops import resample
from gantrain.networks.ops.layers import activate, plain_activate
from gantrain.networks.ops.modulation import modulated_conv, plain_modulated_conv
from gantrain.networks.ops.spectral import SpectralConv
from gantrain.networks.stylegan2.discriminator import with_minibatch_deviation
from gantrain.networks.stylegan2.generator import StyleGenerator
from gantrain.training.augment import geometry


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def derivatives(function, *inputs):
    """The value, and the first and second derivatives of a cubic in it."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    value = function(*inputs)
    first = torch.autograd.grad(value.pow(3).sum(), inputs, create_graph=True)
    second = torch.autograd.grad(sum(part.square().sum() for part in first), inputs)
    return value, first, second


def assert_twins(fast, plain, *shapes):
    inputs = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    torch.testing.assert_close(derivatives(fast, *inputs), derivatives(plain, *inputs))


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("stride", [(1, 1), (2, 2), (1, 2)])
@pytest.mark.parametrize("padding", [(0, 0), (1, 2)])
def test_filters_agree_with_plain_convolutions(padding, stride, adjoint):
    lopsided = resample.outer((1, 2, 3, 5), (7, -1, 2, 0.5), 0.1)
    fast = resample.spread if adjoint else resample.correlate
    assert_twins(
        lambda x: fast(x, lopsided, padding, stride),
        lambda x: resample.plain_filter(x, lopsided, padding, stride, adjoint),
        (2, 3, 8, 8),
    )


def test_the_folded_upsampling_agrees_with_upsampling_and_convolving():
    assert_twins(upsample_and_convolve, plain_upsample_and_convolve, (2, 3, 5, 5), (4, 3, 3, 3))


@pytest.mark.parametrize("upsample", [False, True])
def test_the_modulated_convolution_agrees_with_a_kernel_for_each_image(upsample):
    assert_twins(
        lambda *inputs: modulated_conv(*inputs, upsample, 1.5),
        lambda *inputs: plain_modulated_conv(*inputs, upsample, 1.5),
        *((2, 3, 5, 5), (4, 3, 3, 3), (2, 3)),
    )


@pytest.mark.parametrize("clamp", [None, 0.3])
def test_the_activation_in_place_agrees_with_the_plain_one(clamp):
    assert_twins(lambda x: activate(2 * x, clamp), lambda x: plain_activate(2 * x, clamp), (9, 9))


def test_sampling_agrees_with_gathers():
    grid = 2.6 * torch.rand(2, 5, 7, 2, dtype=torch.float64) - 1.3
    assert_twins(
        lambda x: geometry.sample(x, grid), lambda x: geometry.plain_sample(x, grid), (2, 3, 6, 6)
    )


def test_a_spectral_convolution_has_norm_one_and_no_memory_of_its_passes():
    conv, x = SpectralConv(6, 5, 1), torch.randn(2, 6, 3, 3)
    conv.weight.data.mul_(40).add_(torch.randn_like(conv.weight))
    assert torch.equal(conv(x), conv(x))
    for _ in range(100):
        conv.refine_norm()
    weight = conv.weight / torch.linalg.matrix_norm(conv.weight.flatten(1), 2)
    torch.testing.assert_close(conv(x), F.conv2d(x, weight, conv.bias))


@pytest.mark.parametrize("count", [2, 3, 5, 6, 8])
def test_minibatch_deviation_exposes_collapse(count):
    varied = torch.randn(count, 8, 4, 4)
    assert with_minibatch_deviation(varied, 4)[:, -1].min() > 0.3
    assert with_minibatch_deviation(varied[:1].expand_as(varied), 4)[:, -1].max() < 1e-3


def style_generator(widths, mixing_prob=0.9):
    generator = StyleGenerator(
        widths=widths,
        channels=3,
        latent_dim=64,
        style_dim=64,
        mapping_layers=2,
        mapping_rate=0.01,
        clamp=256,
    )
    generator.mixing_prob = mixing_prob
    return generator


def test_styles_mix_and_noise_varies_in_training_only():
    generator, z = style_generator([8, 8, 8], mixing_prob=0.5), torch.randn(1, 64)
    distinct = [len(generator.styles(z)[0].unique(dim=0)) for _ in range(200)]
    assert set(distinct) == {1, 2} and 70 < distinct.count(2) < 130
    generator.synthesis.b16.conv1.noise_strength.data.fill_(1)
    styles = generator.styles(z)
    assert not torch.equal(generator.synthesize(styles), generator.synthesize(styles))
    assert torch.equal(generator.eval()(z), generator(z))
