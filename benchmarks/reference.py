"""The plain fp32 path: every fast operation swapped for its twin, and no tuning."""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch

from gantrain.networks.fast import layers as fast_layers
from gantrain.networks.ops import layers, modulation, resample, spectral
from gantrain.training.augment import sampling

_honest_to = torch.nn.Module.to

TWINS = {
    "gantrain.networks.ops.resample._filter": resample.plain_filter,
    "gantrain.networks.stylegan2.generator.modulated_conv": modulation.plain_modulated_conv,
    "gantrain.networks.stylegan2.generator.activate": layers.plain_activate,
    "gantrain.networks.stylegan2.mapping.activate": layers.plain_activate,
    "gantrain.networks.stylegan2.discriminator.activate": layers.plain_activate,
    "gantrain.networks.fast.layers.upsample_and_convolve": (
        fast_layers.plain_upsample_and_convolve
    ),
    "gantrain.networks.fast.discriminator.normalized_parameters": (
        spectral.plain_normalized_parameters
    ),
    "gantrain.training.objectives.SecondOrderConvolutions": nullcontext,
    "gantrain.training.augment.geometry.sample": sampling.plain_sample,
    "gantrain.training.augment.geometry._MAX_DENSE_SIDE": 0,
    "gantrain.networks.ops.convolve._MAX_UNFOLDED_SIDE": 0,
    "gantrain.networks.backbone.features.fuse_resnet": lambda network, int8: None,
    "gantrain.runtime.configure.keep_freed_memory": lambda: None,
    "torch.nn.Module.to": lambda self, *where, memory_format=None: _honest_to(self, *where),
    **{
        f"gantrain.networks.{module}.channels_last": torch.Tensor.contiguous
        for module in (
            "backbone.features",
            "fast.discriminator",
            "stylegan2.generator",
            "stylegan2.discriminator",
        )
    },
}


@contextmanager
def plain_path():
    with ExitStack() as stack:
        for name, twin in TWINS.items():
            stack.enter_context(mock.patch(name, twin))
        yield
