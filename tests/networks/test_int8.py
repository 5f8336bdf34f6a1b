"""The backbone's 8-bit convolutions, against the plain ones."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gantrain.networks.backbone.features import Backbone
from gantrain.networks.backbone.int8 import Int8Conv, has_int8_kernels
from gantrain.networks.backbone.pretrained import load_pretrained

pytestmark = pytest.mark.skipif(not has_int8_kernels(), reason="needs oneDNN on an x86 CPU")


def frozen_conv(size=3, stride=1):
    torch.manual_seed(0)
    return nn.Conv2d(16, 24, size, stride, size // 2).requires_grad_(False)


def output_and_gradient(function, x):
    x = x.clone().requires_grad_()
    output = function(x)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad(output, x, weights)


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return (actual - expected).norm() / expected.norm()


@pytest.mark.parametrize("shape", [(8, 8), (7, 10), (1, 1)])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [1, 3])
def test_output_and_gradient_agree_with_fp32(size, stride, shape):
    plain = frozen_conv(size, stride)
    quantized, x = Int8Conv(plain), torch.randn(3, 16, *shape)
    for inputs in (x.relu(), 1000 * x, x[:2].abs() / 1000):  # of each sign, scale and batch size
        pairs = zip(*(output_and_gradient(f, inputs) for f in (quantized, plain)), strict=True)
        assert all(relative_error(*pair) < 0.03 for pair in pairs)


def test_zeros_give_the_bias():
    plain, zeros = frozen_conv(), torch.zeros(2, 16, 4, 4)
    torch.testing.assert_close(Int8Conv(plain)(zeros), plain(zeros))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_value_that_is_not_finite_is_not_rounded_away(value):
    x = torch.randn(2, 16, 4, 4)
    x[1, 2, 3, 0] = value
    assert not Int8Conv(frozen_conv())(x).isfinite().all()


def test_a_gradient_penalty_can_be_differentiated():
    plain = frozen_conv(stride=2)
    x = torch.randn(2, 16, 7, 7, requires_grad=True)

    def penalty_gradient(conv):
        [gradient] = torch.autograd.grad(F.softplus(conv(x)).sum(), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x)[0]

    assert relative_error(penalty_gradient(Int8Conv(plain)), penalty_gradient(plain)) < 0.05


def test_a_backbone_is_rounded_only_if_it_is_asked_to_be(backbone):
    images = 2 * torch.rand(2, 3, 64, 64) - 1
    exact, rounded = (
        Backbone(*load_pretrained(str(backbone)), 64, int8=int8)(images) for int8 in (False, True)
    )
    assert all(1e-4 < relative_error(*pair) < 0.1 for pair in zip(rounded, exact, strict=True))
