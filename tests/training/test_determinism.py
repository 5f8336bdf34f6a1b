"""That a step on a GPU needs only deterministic kernels, shown on a CPU from a trace."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from gantrain.doctor.training import untrained_backbone
from gantrain.networks.ops.platform import as_on_a_gpu
from gantrain.networks.ops.shapes import interpolated
from gantrain.recipes.registry import RECIPES
from gantrain.runtime import determinism
from gantrain.runtime.configure import configured
from gantrain.runtime.devices import CPU
from gantrain.training.augment import sampling
from gantrain.training.trainer import Trainer
from tests.networks.test_networks import assert_twins, derivatives
from tests.support import differing
from tests.training.test_graphs import EVERYTHING, penalized, run_steps, small  # noqa: F401
from tests.training.test_step import make_trainer, reals_for  # noqa: F401

# From the documentation of torch.use_deterministic_algorithms: those that raise on CUDA.
REFUSED = (
    *("_adaptive_avg_pool2d_backward", "adaptive_max_pool2d_backward", "avg_pool3d_backward"),
    *("upsample_linear1d_backward", "upsample_bilinear2d_backward", "upsample_bicubic2d_backward"),
    *("_upsample_bilinear2d_aa_backward", "_upsample_bicubic2d_aa_backward"),
    *("reflection_pad1d_backward", "reflection_pad2d_backward", "grid_sampler_2d_backward"),
    *("fractional_max_pool2d_backward", "max_unpool2d", "nll_loss2d_forward", "_ctc_loss_backward"),
    *("put", "histc", "bincount", "median", "scatter_reduce"),
)
# On floats, CUDA makes these deterministic by a slow sort, and MPS cannot.
SCATTERS = (
    "scatter",
    "scatter_add",
    "index_put",
    "_index_put_impl",
    "_unsafe_index_put",
    "index_add",
)


class Offenders(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.overloadpacket.__name__.removesuffix("_")
        if name in REFUSED or (name in SCATTERS and arguments[0].is_floating_point()):
            self.names.add(name)
        return function(*arguments, **options or {})


def offenders(trainer):
    with as_on_a_gpu(), Offenders() as trace:
        trainer.train(reals_for(trainer))  # The first step has every lazy penalty.
    return trace.names


@pytest.mark.parametrize("recipe_name", RECIPES)
def test_a_step_has_only_deterministic_kernels(small, recipe_name, tmp_path):  # noqa: F811
    backbone = str(untrained_backbone("test_resnet+test_vit", tmp_path))
    own = {
        # It is grown beyond the starter, and resized for the backbone.
        "fast": {"image_size": "130x70", "backbone": backbone},
        "stylegan2": {"cl_reg": True, "fq_layers": (1,), "attn_layers": (1,)},
    }
    flags = EVERYTHING | {"top_k_training": True, "gradient_accumulate_every": 1}
    assert offenders(small(recipe_name, **flags | own.get(recipe_name, {}))) == set()


def test_the_trace_finds_a_planted_one(small):  # noqa: F811
    def penalty(x):
        return F.interpolate(x, 20, mode="bilinear")[:, [0, 0]].mean()

    found = offenders(penalized(small(backbone="none"), penalty))
    assert "upsample_bilinear2d_backward" in found and found & set(SCATTERS)


def test_a_recipe_with_another_kernel_warns_once_and_trains(small, capsys, recwarn):  # noqa: F811
    def penalty(x):  # This one is refused on a CPU too.
        return x.mean() * torch.zeros(1).put_(torch.zeros(1, dtype=torch.long), torch.ones(1))

    exact, plain = (penalized(small(backbone="none"), penalty) for _ in range(2))
    with configured(CPU, deterministic=True):
        state = run_steps(exact, 3)
    with configured(CPU, deterministic=False):
        assert differing(state, run_steps(plain, 3)) == []
    assert capsys.readouterr().err.count("no deterministic kernel for put_") == 1
    assert not [warning for warning in recwarn if "deterministic" in str(warning.message)]


def test_a_step_is_strict_by_default_and_the_caller_gets_its_options_back(train, monkeypatch):
    def options():
        fills = torch.utils.deterministic.fill_uninitialized_memory
        return determinism.current(), fills, torch.backends.cuda.matmul.allow_tf32

    honest, seen, before = Trainer.update_networks, [], options()
    monkeypatch.setattr(
        Trainer, "update_networks", lambda *arguments: seen.append(options()) or honest(*arguments)
    )
    train(1)
    train(2, "--deterministic", "false")
    assert seen == [(determinism.STRICT, False, True), (determinism.OFF, False, True)]
    assert options() == before


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("shape", [(12, 16), (5, 11)])
def test_a_gpus_interpolation_agrees_with_torchs(mode, shape):
    x = torch.randn(2, 3, 6, 8)
    with as_on_a_gpu():
        ours = derivatives(lambda x: interpolated(x, shape, mode), x)
    theirs = derivatives(lambda x: F.interpolate(x, shape, mode=mode), x)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-2)


def test_sampling_agrees_with_gathers():
    grid = 2.6 * torch.rand(2, 5, 7, 2, dtype=torch.float64) - 1.3
    ways = (lambda x: sampling.sample(x, grid), lambda x: sampling.plain_sample(x, grid))
    assert_twins(*ways, (2, 3, 6, 9))


@pytest.mark.parametrize("size", [0, 1e-20, 1, 1e20, torch.nan])
def test_a_gpus_gradient_of_sampling_is_right_and_the_same_in_any_order(size):
    torch.manual_seed(0)
    grid, weights = 2.6 * torch.rand(2, 1, 900, 2) - 1.3, size * torch.randn(2, 3, 1, 900)

    def gradient(order):
        x = torch.zeros(2, 3, 6, 9, requires_grad=True)
        return torch.autograd.grad(sampling.sample(x, grid[:, :, order]), x, weights[..., order])[0]

    with as_on_a_gpu():
        exact, shuffled = gradient(slice(None)), gradient(torch.randperm(900))
    torch.testing.assert_close(exact, shuffled, rtol=0, atol=0, equal_nan=True)
    tolerance = 1e-4 * size if size > 0 else 0
    torch.testing.assert_close(exact, gradient(slice(None)), rtol=0, atol=tolerance, equal_nan=True)
