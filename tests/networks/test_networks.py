import pytest
import torch
import torch.nn.functional as F

from gantrain.networks.fast.layers import plain_upsample_and_convolve, upsample_and_convolve
from gantrain.networks.ops import resample, spectral
from gantrain.networks.ops.layers import activate, plain_activate
from gantrain.networks.ops.modulation import modulated_conv, plain_modulated_conv
from gantrain.networks.ops.second_order import SecondOrderConvolutions
from gantrain.networks.ops.spectral import SpectralConv
from gantrain.networks.stylegan2.discriminator import with_minibatch_deviation
from gantrain.networks.stylegan2.generator import StyleGenerator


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
    fast = resample.correlate_transposed if adjoint else resample.correlate
    assert_twins(
        lambda x: fast(x, lopsided, padding, stride),
        lambda x: resample.plain_filter(x, lopsided, padding, stride, adjoint),
        (2, 3, 8, 8),
    )


def test_the_folded_upsampling_agrees_with_upsampling_and_convolving():
    assert_twins(upsample_and_convolve, plain_upsample_and_convolve, (2, 3, 5, 5), (4, 3, 3, 3))


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("upsample", [False, True])
def test_the_modulated_convolution_agrees_with_a_kernel_for_each_image(upsample, has_bias):
    assert_twins(
        lambda *inputs: modulated_conv(*inputs[:3], upsample, 1.5, *inputs[3:]),
        lambda *inputs: plain_modulated_conv(*inputs[:3], upsample, 1.5, *inputs[3:]),
        *((2, 3, 5, 5), (4, 3, 3, 3), (2, 3), *[(4,)] * has_bias),
    )


@pytest.mark.parametrize("clamp", [None, 0.3])
def test_the_activation_in_place_agrees_with_the_plain_one(clamp):
    assert_twins(lambda x: activate(2 * x, clamp), lambda x: plain_activate(2 * x, clamp), (9, 9))


def test_spectral_normalisation_gives_norm_one_and_agrees_with_its_plain_form():
    convs = [SpectralConv(6, 5, 1).double(), SpectralConv(3, 4, 3).double()]
    for conv in convs:
        conv.weight.data.mul_(40).add_(torch.randn_like(conv.weight))
    for _ in range(300):
        spectral.power_iteration(convs)
    results = []
    for normalize in (spectral.normalized_parameters, spectral.plain_normalized_parameters):
        pairs = normalize(convs, torch.float64)
        loss = sum(weight.sin().sum() + bias.cos().sum() for weight, bias in pairs)
        results.append(
            (pairs, torch.autograd.grad(loss, [p for c in convs for p in c.parameters()]))
        )
    torch.testing.assert_close(*results)
    norms = [torch.linalg.matrix_norm(weight.flatten(1), 2).item() for weight, _ in results[0][0]]
    assert norms == pytest.approx([1, 1])


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
@pytest.mark.parametrize(("stride", "padding", "groups"), [(1, 1, 1), (2, 0, 2), (3, 1, 1)])
def test_a_gradient_penalty_is_the_same_through_second_order_convolutions(
    convolve, stride, padding, groups
):
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in ((2, 4, 8, 7), (4, 4 // groups, 3, 3), (4,))
    ]

    def gradients():
        output = convolve(*inputs, stride=stride, padding=padding, groups=groups)
        [grad] = torch.autograd.grad(output.pow(3).sum(), inputs[0], create_graph=True)
        return torch.autograd.grad(grad.square().sum(), inputs)

    with SecondOrderConvolutions():
        ours = gradients()
    torch.testing.assert_close(ours, gradients())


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
