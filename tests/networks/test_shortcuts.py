"""The shortcuts that only a CPU takes, against their plain twins."""

import copy
from functools import partial

import pytest
import timm
import torch
from torch import nn

from gantrain.networks.backbone.fused import StemConv, WinogradConv, fuse_resnet
from gantrain.networks.ops.convolve import convolve, plain_convolve
from gantrain.training.augment import geometry
from tests.networks.test_networks import assert_twins


@pytest.mark.parametrize("size", [1, 2, 4, 7, 8, 14, 17])
def test_winograd_agrees_with_the_convolution(size):
    plain = nn.Conv2d(3, 5, 3, padding=1).double().requires_grad_(False)
    assert_twins(WinogradConv(plain), plain, (2, 3, size, size))


@pytest.mark.parametrize("size", [4, 10, 12])
def test_the_stems_adjoint_agrees_with_autograds(size):
    plain = nn.Conv2d(3, 5, 7, 2, 3).double().requires_grad_(False)
    assert_twins(StemConv(plain), plain, (2, 3, size, size))


@pytest.mark.parametrize(
    ("size", "side", "stride", "padding"),
    [(4, 3, 1, 1), (9, 3, 2, 0), (8, 4, 2, 1), (4, 1, 1, 0), (6, 3, 1, 1)],
)
def test_unfolding_a_small_map_agrees_with_the_convolution(size, side, stride, padding):
    options = {"stride": stride, "padding": padding, "gain": 0.3}
    shapes = [(2, 3, size, size), (5, 3, side, side), (5,)]
    assert_twins(partial(convolve, **options), partial(plain_convolve, **options), *shapes)


@pytest.mark.parametrize("margin", [0, 3, 7])
def test_resampling_by_matrices_agrees_with_the_filters(margin):
    enlargers = (
        partial(way, margin=margin) for way in (geometry.upsample, geometry.plain_upsample)
    )
    assert_twins(*enlargers, (2, 3, 8, 8))
    assert_twins(geometry.downsample, geometry.plain_downsample, (2, 3, 26, 26))


def test_a_fused_resnet_computes_the_same():
    torch.manual_seed(0)
    plain = timm.models.ResNet(timm.models.resnet.BasicBlock, (1, 1, 1, 1), zero_init_last=False)
    plain(torch.randn(4, 3, 32, 32))  # so that the batch norms have something to fold
    quick = copy.deepcopy(plain.double().eval().requires_grad_(False))
    fuse_resnet(quick)
    kinds = {type(layer) for layer in quick.modules()}
    assert {StemConv, WinogradConv} <= kinds and nn.BatchNorm2d not in kinds
    assert_twins(quick, plain, (1, 3, 40, 40))
