"""That a step can be captured as CUDA graphs, shown on a CPU."""

import numpy as np
import pytest
import torch

from benchmarks import operations
from gantrain.config.method import AUGMENTATION_TYPES
from gantrain.networks.ops.platform import as_on_a_gpu, spread
from gantrain.recipes import Fast
from gantrain.recipes.registry import RECIPES
from gantrain.runtime import determinism
from gantrain.runtime.seeding import reseed
from gantrain.training import trainer as trainer_module
from gantrain.training.augment import TRANSFORMS
from gantrain.training.graphs import REPLAYING, StepRunner
from gantrain.training.regularizers import Penalty
from tests.support import differing
from tests.training.emulated_graphs import EmulatedGraphs
from tests.training.test_step import make_trainer, reals_for, state_of  # noqa: F401

SMALL = {"image_size": 16, "network_capacity": 1, "fmap_max": 4, "batch_size": 2}
EVERYTHING = {"aug_types": AUGMENTATION_TYPES, "transparent": True, "conditional": True}
EVERYTHING |= {"guides": "maps", "tileable": True, "gradient_accumulate_every": 2}


@pytest.fixture(autouse=True)
def _gpu_branches():
    with as_on_a_gpu():
        yield


@pytest.fixture
def small(make_trainer):  # noqa: F811
    def make(recipe="fast", graphs=False, **flags):
        trainer = make_trainer(recipe, **SMALL | flags)
        if trainer.device.type == "cpu":
            trainer.calibrate(reals_for(trainer)._replace(epoch_length=100))
        if graphs:
            trainer._runner = StepRunner(trainer.group, EmulatedGraphs(), "")
        return trainer

    return make


def other_reals(trainer, number):
    batch = reals_for(trainer)
    return batch._replace(pixels=np.roll(batch.pixels, number, 2) // (1 + number % 3))


def captured(trainer, step, seed, prob):
    """What each graph of one step would freeze."""
    trainer.progress.step, trainer.seed = step, seed
    trainer.augmentation.adapted_prob.fill_(prob)
    trainer._apply_schedules()
    trainer._runner = StepRunner(trainer.group, backend := EmulatedGraphs(), "")
    batches = trainer.micro_batches(other_reals(trainer, seed))
    problem = trainer._runner._capture(trainer._step, "any", batches)
    assert problem is None, problem
    return [[call.signature() for call in graph.calls] for graph in backend.graphs]


def assert_capturable(trainer, steps=(1,)):
    trainer.augmentation.adapted_prob.fill_(0.5)
    trainer.train(reals_for(trainer))  # Warming up fills the caches.
    for step in steps:
        assert captured(trainer, step, 1, 0.0) == captured(trainer, step + 16, 2, 0.8)


@pytest.mark.parametrize("recipe_name", RECIPES)
def test_two_steps_of_a_kind_launch_the_same_kernels_with_no_sync(small, recipe_name):
    assert_capturable(small(recipe_name), (0, 4, 1) if recipe_name == "stylegan2" else (1,))


def test_so_they_do_with_every_option_and_in_fp16(small):
    assert_capturable(small(precision="fp16", rel_disc_loss=True, **EVERYTHING))
    assert_capturable(
        small(
            "stylegan2",
            aug_types=(),
            cl_reg=True,
            fq_layers=(1,),
            attn_layers=(1,),
            dual_contrast_loss=True,
        )
    )


def penalized(trainer, compute):
    trainer.method.penalties["planted"] = Penalty(
        "generator", lambda real, fake: compute(fake.images)
    )
    return trainer


OBSTACLES = {
    "a sync": lambda trainer: penalized(trainer, lambda x: x.mean() * (x.sum().item() > 0)),
    "a scalar that changes": lambda trainer: penalized(
        trainer, lambda x: x.mean() / (1 + trainer.progress.step)
    ),
    "a shape that changes": lambda trainer: penalized(
        trainer, lambda x: x[..., : 1 + trainer.seed % 3].mean()
    ),
    "a number sampled on the host": lambda trainer: penalized(
        trainer, lambda x: x.mean() * torch.tensor(np.random.rand())
    ),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_planted_obstacle_is_found(small, obstacle):
    with pytest.raises(AssertionError):
        assert_capturable(OBSTACLES[obstacle](small(backbone="none")))


def test_the_cpus_own_warp_is_such_an_obstacle(small, monkeypatch):
    monkeypatch.setattr("gantrain.training.augment.geometry.uses_gpu_path", lambda x: False)
    with pytest.raises(AssertionError):
        assert_capturable(small(backbone="none", aug_types=("geometry",)))


def run_steps(trainer, count):
    for number in range(count):
        trainer.augmentation.adapted_prob.fill_(0.1 * number % 1)
        trainer.train(other_reals(trainer, number))
    return state_of(trainer)


@pytest.mark.parametrize(("recipe_name", "steps"), [("fast", 5), ("stylegan2", 6), ("r3gan", 4)])
def test_replayed_steps_equal_eager_ones_bit_for_bit(small, recipe_name, steps, monkeypatch):
    eager, graphed = (small(recipe_name, graphs=on) for on in (False, True))
    expected = run_steps(eager, steps)
    assert (
        differing(run_steps(graphed, steps), expected) == [] and graphed.graph_status == REPLAYING
    )
    graphed.progress.step = 9
    monkeypatch.setattr(graphed, "update_networks", None)  # From here on, it runs no Python.
    graphed.train(reals_for(graphed))


def reseeding_inside(trainer):
    trainer.objectives._reseed = lambda batch, purpose: reseed(
        trainer.device, trainer.progress.step, purpose
    )
    return trainer


def stale_inputs(trainer):
    honest, newest = trainer.micro_batches, []
    trainer.micro_batches = lambda batch: newest.append(honest(batch)) or newest[-1]
    return penalized(trainer, lambda x: 1e3 * (x * newest[-1][0].reals).mean())


@pytest.mark.parametrize(
    ("plant", "reason"),
    [
        (OBSTACLES["a sync"], "the capture failed"),
        (reseeding_inside, "differs"),
        (stale_inputs, "differs"),
    ],
)
def test_the_self_check_falls_back_to_eager_steps_with_the_right_result(
    small, capsys, plant, reason
):
    eager, graphed = (plant(small(graphs=on, backbone="none")) for on in (False, True))
    assert differing(run_steps(graphed, 4), run_steps(eager, 4)) == []
    assert (
        reason in graphed.graph_status and capsys.readouterr().err.count("without CUDA graphs") == 1
    )


@pytest.mark.parametrize("mode", [determinism.OFF, determinism.WARN])
def test_the_self_check_finds_one_stale_layer(small, mode):
    trainer = small(graphs=True, backbone="none")
    with determinism.mode(mode):
        run_steps(trainer, 2)
        [recording], name = trainer._runner._recordings.values(), "generator.to_image.weight"
        weight, before = trainer.state.tensors[name], trainer.state._snapshot[name]
        recording.actions.append(lambda: weight.copy_(before))
        run_steps(trainer, 1)
    assert trainer.graph_status == f"a replayed step differs in {name}"


def test_a_capture_that_runs_nothing_leaves_the_state_alone(small):
    eager, graphed = (small(graphs=on, backbone="none") for on in (False, True))
    graphed._runner._backend.begin = None
    assert differing(run_steps(graphed, 2), run_steps(eager, 2)) == []


def test_a_nan_in_a_replayed_step_is_undone_and_retried_with_other_noise(small):
    trainer = small(graphs=True, backbone="none")
    before = run_steps(trainer, 3)
    trainer.optimizers["generator"].learning_rate = torch.inf
    with pytest.raises(trainer_module.NanException):
        trainer.train(reals_for(trainer))
    assert differing(before, state_of(trainer)) == [] and trainer.progress.retries == 1


@pytest.mark.parametrize("steps", [1, 2], ids=["while capturing", "while verifying"])
def test_graphs_are_dropped_before_the_batch_is_split_for_memory(small, monkeypatch, steps):
    trainer = small(graphs=True, backbone="none")
    run_steps(trainer, steps)
    honest = trainer.objectives.reals
    monkeypatch.setattr(
        trainer.objectives,
        "reals",
        lambda batch: torch.empty(2**58) if trainer._runner.holds_memory else honest(batch),
    )
    trainer.train(reals_for(trainer))
    assert "memory" in trainer.graph_status and trainer.progress.step == steps + 1


def test_a_step_with_a_nan_does_not_count_as_the_check(small):
    trainer = small(graphs=True, backbone="none")
    run_steps(trainer, 2)
    trainer.optimizers["generator"].learning_rate = torch.inf
    with pytest.raises(trainer_module.NanException):
        trainer.train(reals_for(trainer))
    assert trainer.graph_status != REPLAYING


def test_calibration_works_in_16_bits_at_any_size(small):
    trainer = small(backbone="none", precision="bf16", image_size="18x17", batch_size=4)
    assert trainer.method.pairing.signal.count_nonzero() == 3


def test_graphs_need_the_flag_and_a_recipe_that_allows_them(small, monkeypatch):
    monkeypatch.setattr(trainer_module, "CudaGraphs", lambda device: EmulatedGraphs())
    trainer = small(backbone="none")
    trainer.device = torch.device("cuda")
    assert trainer._step_runner(True)._backend and not trainer._step_runner(False)._backend
    assert Fast.capturable and not type("Mine", (Fast,), {}).capturable


@pytest.mark.parametrize("name", ["geometry", "blit"])
def test_a_gpus_augmentation_agrees_with_a_cpus(name):
    images = torch.nn.functional.interpolate(torch.randn(8, 3, 3, 4), (24, 40), mode="bicubic")
    on_gpu = torch.manual_seed(0) and TRANSFORMS[name](images, 0.9)
    with as_on_a_gpu(False):
        on_cpu = torch.manual_seed(0) and TRANSFORMS[name](images, 0.9)
    assert (on_gpu - on_cpu).abs().mean() < 0.01 * (on_cpu - images).abs().mean()


@pytest.mark.parametrize("recipe_name", RECIPES)
@pytest.mark.usefixtures("no_int8")
def test_a_gpus_branches_compute_the_cpus_step(small, recipe_name):
    def two_steps():
        trainer = small(
            recipe_name, batch_size=4, aug_types=("color",), aug_prob=0.5, conditional=True
        )
        means = [trainer.train(reals_for(trainer)) for _ in range(2)]
        # After an update, rounding flips the signs of logits that are near zero.
        return means[1] | {"real_sign": means[0]["real_sign"]}

    on_gpu = two_steps()
    with as_on_a_gpu(False):
        assert on_gpu == pytest.approx(two_steps(), rel=2e-2, abs=1e-3)


@pytest.mark.parametrize(("recipe_name", "most"), [("fast", 1950), ("stylegan2", 2000)])
def test_a_step_stays_within_its_operations_and_has_one_sync(small, recipe_name, most):
    narrow = operations.trainer_for(recipe_name, operations.CASES[recipe_name], "cpu")
    [counts] = operations.counts_at(narrow, [1])
    assert 300 < counts["operations"] <= most and counts["hidden"] == 0
    [counts] = operations.counts_at(small(recipe_name, device="meta"), [0])
    assert (counts["syncs"], counts["copies"], counts["large_kernels"]) == (1, 1, 0)


def test_a_foreach_that_cuda_cannot_fuse_counts_for_each_tensor():
    matrices, scalars = [torch.ones(4, 4) for _ in range(3)], [torch.ones(())] * 3
    others = (scalars, [x.T for x in matrices], [x.double() for x in matrices])
    for second, expected in (*((x, 3) for x in others), (spread(scalars, matrices), 1)):
        assert operations.launches("_foreach_div", (matrices, second)) == expected
    assert operations.launches("_foreach_norm", ([x[:2, :2] for x in matrices],)) == 3


@pytest.mark.gpu
@pytest.mark.parametrize("recipe_name", RECIPES)
def test_a_real_gpu_replays_its_steps(make_trainer, recipe_name):  # noqa: F811
    trainer = make_trainer(recipe_name, "cuda:0")
    run_steps(trainer, 14)
    assert trainer.graph_status == REPLAYING
    assert "turned off" in make_trainer(recipe_name, "cuda:0", cuda_graphs=False).graph_status
