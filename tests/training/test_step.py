import copy
import functools
import re
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.reference import plain_path
from gantrain.config.machine import Machine
from gantrain.data.loader import Batch
from gantrain.errors import NanException
from gantrain.loop.request import TrainRequest
from gantrain.loop.resolve import for_new_run
from gantrain.networks.base import Discriminator
from gantrain.networks.ops.platform import as_on_a_gpu
from gantrain.recipes.registry import RECIPES
from gantrain.runtime import devices
from gantrain.runtime.cluster import RankInfo
from gantrain.runtime.distributed import ProcessGroup
from gantrain.runtime.precision import choose_precision
from gantrain.training import muon
from gantrain.training.batches import MicroBatch, upload
from gantrain.training.ema import EmaSchedule, update_ema
from gantrain.training.losses import mean_over_heads
from gantrain.training.objectives import Objectives
from gantrain.training.optimizer import Optimizer
from gantrain.training.regularizers import Networks, PathLength
from gantrain.training.trainer import Progress, Trainer
from tests.support import checkpoints_of, differing, log_rows, saved, steps_saved

both_recipes = pytest.mark.parametrize("recipe_name", ["fast", "stylegan2"])


QUIET = ("--extractor", "none", "--num-image-tiles", 1)


@pytest.fixture(scope="module")
def once():
    """What the first case of a test works out for the others."""
    return {}


def new_settings(recipe, **flags):
    return for_new_run(TrainRequest({"data": ("x",), "recipe": recipe, **flags}), Machine())[1]


@pytest.fixture
def make_trainer(backbone):
    def make(recipe, device="cpu", precision="fp32", **overrides):
        small = {"image_size": 32, "network_capacity": 4, "fmap_max": 32, "batch_size": 4}
        own = {"backbone": str(backbone)} if recipe == "fast" else {}
        settings = new_settings(recipe, **small | own | overrides)
        made = RECIPES[recipe](settings, classes=3 * settings.conditional)
        trainer = made.trainer(ProcessGroup(RankInfo(), torch.device(device)), precision)
        trainer.settings = settings  # for `reals_for`
        return trainer

    return make


def reals_for(trainer):
    settings = trainer.settings
    shape = (settings.images_per_step, *settings.size[::-1], settings.channels)
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    labels = np.eye(3, dtype=np.float32)[np.arange(len(pixels)) % 3]
    guides = pixels[..., :1].copy()
    return Batch(
        pixels, labels if settings.conditional else None, guides if settings.guides else None
    )


def state_of(trainer):
    return copy.deepcopy(trainer.state.arrays())


@pytest.mark.parametrize(
    "flags",
    [
        *("--seed 1", "--batch-size 6", "--gradient-accumulate-every 2", "--learning-rate 0.01"),
        *("--ttur-mult 3", "--aug-prob 0.3", "--aug-types cutout", "--fit pad", "--fit stretch"),
        *("--mirror", "--dataset-aug-prob 1", "--precision bf16", "--precision fp16"),
        *("--network-capacity 2", "--fmap-max 16", "--greyscale", "--transparent"),
        *("--image-size 64", "--recipe stylegan2"),
    ],
)
def test_each_flag_changes_the_generator(train, once, flags):
    def generator(name, *more):
        train(1, "--aug-prob", 1, *QUIET, "--name", name, *more)
        return saved(name).part("generator")

    if not once:
        once |= generator("plain")
        assert differing(once, generator("again")) == []
    plain, changed = once, generator("changed", *flags.split())
    assert plain.keys() != changed.keys() or differing(plain, changed)


@both_recipes
@pytest.mark.parametrize("size", [16, 96, 256, 1024])
def test_every_size_trains(make_trainer, recipe_name, size):
    trainer = make_trainer(
        recipe_name, image_size=size, network_capacity=1, fmap_max=4, batch_size=2
    )
    # Past all growth. Penalties at the largest sizes take long.
    trainer.progress.step = 1024 + (size > 256)
    before = state_of(trainer)
    trainer.train(reals_for(trainer))
    assert any(name.startswith("generator.") for name in differing(before, state_of(trainer)))
    assert trainer.generator(trainer.generator.random_latents(2)).shape == (2, 3, size, size)


@both_recipes
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_16_bits_track_32(make_trainer, recipe_name, precision):
    trainers = [make_trainer(recipe_name, precision=p, aug_prob=0.5) for p in ("fp32", precision)]
    full, half = (trainer.train(reals_for(trainer)) for trainer in trainers)
    assert half != full
    assert half["discriminator_loss"] == pytest.approx(full["discriminator_loss"], rel=0.05)


@both_recipes
def test_replaying_the_fakes_equals_keeping_them(make_trainer, recipe_name):
    keeping, replaying = (make_trainer(recipe_name, aug_prob=0.5) for _ in range(2))
    [batch] = keeping.micro_batches(reals_for(keeping))
    keeping.update_networks([batch])
    replaying.update_networks([batch, batch])
    assert differing(state_of(keeping), state_of(replaying)) == []


@both_recipes
@pytest.mark.usefixtures("no_int8")
def test_the_plain_path_computes_the_same_step(make_trainer, recipe_name):
    def means():
        trainer = make_trainer(recipe_name, aug_prob=0.5)
        return trainer.train(reals_for(trainer))

    with plain_path():
        plain = means()
    assert means() == pytest.approx(plain, rel=2e-2)


def poison_loss(trainer):
    trainer.loss.terms = trainer.loss.terms._replace(generator=lambda real, fake: fake + torch.inf)


def poison_gradient(trainer):
    next(trainer.generator.parameters()).register_hook(lambda gradient: gradient * torch.nan)


def poison_weight(trainer):
    trainer.optimizers["generator"].learning_rate = torch.inf


def test_the_optimiser_is_torchs_adam_on_the_mean_gradient():
    ours = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    theirs, halves = copy.deepcopy(ours), torch.randn(2, 2, 3, 5, 5)
    settings = {"learning_rate": 0.1, "betas": (0.5, 0.9), "scales_loss": True}
    optimizer = Optimizer(ours, **settings)
    adam = torch.optim.Adam(theirs.parameters(), 0.1, (0.5, 0.9))
    for _ in range(3):
        for half in halves:
            optimizer.accumulate(ours(half).square().mean())
        optimizer.step(2)
        adam.zero_grad()
        theirs(halves.flatten(0, 1)).square().mean().backward()
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@both_recipes
@pytest.mark.parametrize("poison", [poison_loss, poison_gradient, poison_weight])
def test_a_nan_late_in_a_step_undoes_all_of_it(make_trainer, recipe_name, poison):
    trainer = make_trainer(recipe_name)
    trainer.train(reals_for(trainer))
    before = state_of(trainer)
    poison(trainer)
    with pytest.raises(NanException, match="at step 2"):
        trainer.train(reals_for(trainer))
    assert differing(before, state_of(trainer)) == [] and trainer.progress.step == 1


def plant_nans(monkeypatch, when):
    """Returns a list of the first latent drawn in each poisoned try."""
    honest, draws = Trainer.update_networks, []

    def update_networks(self, batches):
        if when(self.progress):
            batches[0].reals.fill_(torch.nan)
            self._reseed(batches[0], "fakes")
            draws.append(torch.rand(()).item())
        return honest(self, batches)

    monkeypatch.setattr(Trainer, "update_networks", update_networks)
    return draws


def test_a_nan_is_retried_with_fresh_draws(train, monkeypatch):
    draws = plant_nans(monkeypatch, lambda at: at.step == 1 and at.retries < 2)
    text = train(3).err
    assert len(set(draws)) == 2 and "try 2 of 3" in text and "Rolled back" not in text
    assert steps_saved() == [0, 3]


def test_three_nans_roll_back_which_is_announced_stored_and_resumable(train, monkeypatch):
    plant_nans(monkeypatch, lambda at: at.step == 3 and not at.rollbacks)
    flags = ["--save-every", 2, "--log-every", 1, *QUIET]
    assert "Rolled back to checkpoints/default/model_1" in train(4, *flags).err
    assert saved().header.events[-1]["event"] == "rolled back"
    train(6)
    train(6, *flags, "--name", "whole")
    assert differing(saved(), saved("whole")) == []
    assert [row["step"] for row in log_rows()] == [1, 2, 3, 4, 5, 6]


def test_an_absurd_learning_rate_ends_with_advice_and_clean_checkpoints(gantrain, recipe):
    flags = ["--learning-rate", "1e30", "--save-every", 1, *QUIET]
    failure = gantrain(*recipe, *flags, "--num-train-steps", 5, status=1).err
    assert failure.count("Rolled back") == 3 and "Lower --learning-rate" in failure
    for number in checkpoints_of().numbers():
        assert all(np.isfinite(array).all() for array in saved(number=number).arrays.values())


def limit_memory(monkeypatch, most_images):
    """Fails in the generator's update, when the discriminator's has already been made."""
    honest = Objectives.with_logits

    def judge(self, forward, batch):
        features = forward.features
        if features[0].requires_grad and len(features[0]) > most_images:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return honest(self, forward, batch)

    monkeypatch.setattr(Objectives, "with_logits", judge)


def test_out_of_memory_splits_the_batch_for_good(train, monkeypatch):
    train(3, "--batch-size", 3, "--gradient-accumulate-every", 4, "--name", "by hand")
    with monkeypatch.context() as patch:
        limit_memory(patch, 3)
        warnings = train(2, "--batch-size", 12).err
    assert re.findall(r"(\d+) images at a time", warnings) == ["6", "4", "3"]
    train(3, "--batch-size", 12)
    assert differing(saved(), saved("by hand")) == []
    assert saved().header.micro_batch_limit == 3
    train(4, "--batch-size", 8)
    assert saved().header.micro_batch_limit is None


def test_out_of_memory_at_two_images_says_what_to_lower(train, monkeypatch):
    limit_memory(monkeypatch, 1)
    assert "lower --image-size, --network-capacity or --fmap-max" in train(1, status=1).err


@both_recipes
@pytest.mark.usefixtures("no_int8")
def test_the_networks_trace_as_whole_graphs_that_compute_the_same_step(
    make_trainer, monkeypatch, recipe_name
):
    graphs = []

    def backend(graph, inputs, options):  # Tracing is ours. Making code is torch's, and slow.
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", functools.partial(torch.compile, backend=backend, fullgraph=True)
    )
    eager, traced = (make_trainer(recipe_name, compile=on) for on in (False, True))
    assert traced.train(reals_for(traced)) == pytest.approx(eager.train(reals_for(eager)), abs=1e-3)
    assert len(graphs) >= 2


def test_a_loss_scalers_overflow_skips_the_update_and_is_no_nan(make_trainer):
    trainer = make_trainer("fast", precision="fp16")
    scale = trainer.state.tensors["generator_optimizer.loss_scaler.scale"].fill_(2.0**40)
    before = state_of(trainer)
    trainer.train(reals_for(trainer))
    names = differing(before, state_of(trainer))
    changed = {name.partition(".")[0] for name in names if ".prior." not in name}
    assert "discriminator" in changed and "generator" not in changed
    assert scale == 2.0**39 and trainer.progress.step == 1

    scale.fill_(1)
    poison_gradient(trainer)
    with pytest.raises(NanException):
        trainer.train(reals_for(trainer))


def test_penalties_are_lazy_and_the_optimisers_make_up_for_it(make_trainer):
    trainer = make_trainer("stylegan2", learning_rate=2.5e-3)
    steps = [trainer.train(reals_for(trainer)) for _ in range(17)]
    assert [step for step, means in enumerate(steps) if "r1" in means] == [0, 16]
    assert [step for step, means in enumerate(steps) if "path_length" in means] == [0, 4, 8, 12, 16]
    for network, share in (("generator", 4 / 5), ("discriminator", 16 / 17)):
        adam = trainer.optimizers[network]
        assert (adam.learning_rate, adam.betas[1]) == pytest.approx((2.5e-3 * share, 0.99**share))


@pytest.mark.parametrize(("flag", "gamma"), [("auto", 2e-4 * 256**2 / 16), (5.0, 5)])
def test_r1_of_a_linear_discriminator(flag, gamma):
    settings = new_settings("stylegan2", image_size=32, r1_gamma=flag)
    linear, reals = Discriminator(), torch.rand(2, 3, 32, 32)
    linear.forward = lambda features, labels: [3 * features[0]]
    networks = Networks(None, linear, lambda *unchanged: unchanged)
    penalty, _ = RECIPES["stylegan2"](settings).regularizers()["r1"](
        networks, MicroBatch(0, reals), 0
    )
    assert penalty.item() == pytest.approx(gamma / 2 * 3**2 * reals[0].numel())


def test_heads_count_by_weight_not_by_size():
    logits = [torch.full([2, 1], 3.0), torch.zeros(2, 50), torch.zeros(2, 7)]
    assert [mean_over_heads(torch.abs, logits, first_weight=w).item() for w in (1, 4)] == [1, 2]


def test_the_mean_path_length_follows_what_is_measured():
    regularizer = PathLength(every=4, weight=2, rate=0.01)
    regularizer.observe({"path_length": 5.0})
    regularizer.observe({"path_length": 5.0})
    assert regularizer.mean_length.item() == pytest.approx(5 * (1 - 0.99**2))


@pytest.mark.parametrize(("seen", "kept"), [(1600, 0.5 ** (16 / 80)), (10**9, 0.5 ** (1 / 100))])
def test_the_average_ramps_up_to_its_half_life(seen, kept):
    average, network = (torch.nn.PReLU(init=value) for value in (1.0, 0.0))
    update_ema(average, network, torch.tensor(1 - EmaSchedule(100, 0.05).decay(16, seen)))
    assert average.weight.item() == pytest.approx(kept)


@pytest.mark.parametrize(
    ("recipe_name", "flags"),
    [
        ("fast", {"backbone": "none"}),
        ("stylegan2", {"learning_rate": 0.02, "r1_gamma": 5.0, "lr_mlp": 1.0, "no_pl_reg": True}),
        ("r3gan", {"learning_rate": 4e-3}),
    ],
)
def test_training_learns_both_modes_of_the_data_for_their_own_classes(
    make_trainer, recipe_name, flags
):
    """Two layouts with one mean colour, which neither a flat picture nor a single one can match."""
    torch.manual_seed(0)
    trainer = make_trainer(
        recipe_name, image_size=16, conditional=True, aug_types=(), fmap_max=8, **flags
    )
    halves = np.zeros((16, 16, 3), np.uint8)
    halves[:8] = 255
    pixels, labels = np.stack([halves, 255 - halves] * 2), np.eye(3, dtype=np.float32)[[0, 1, 0, 1]]
    for _ in range(240 if recipe_name == "fast" else 80):
        trainer.train(Batch(pixels, labels))
    images = trainer.generator_ema(
        torch.randn(4, trainer.generator.latent_dim), torch.tensor(labels)
    )
    top_minus_bottom = (images[:, :, :8] - images[:, :, 8:]).mean((1, 2, 3))
    assert (top_minus_bottom * torch.tensor([1, -1, 1, -1])).min() > 0.5


@pytest.mark.parametrize(("generation", "expected"), [(6, "fp32"), (7, "fp16"), (8, "bf16")])
def test_auto_precision_on_a_gpu(monkeypatch, generation, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (generation, 0))
    assert choose_precision("auto", torch.device("cuda")) == expected


@pytest.mark.parametrize(("has_it", "expected"), [(True, "bf16"), (False, "fp32")])
def test_auto_precision_on_a_cpu(monkeypatch, has_it, expected):
    capabilities = {"avx2": True, "avx512_bf16": has_it}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities, raising=False)
    assert choose_precision("auto", devices.CPU) == expected


def test_a_veto_undoes_the_step(make_trainer):
    trainer = make_trainer("stylegan2", image_size=16)
    before = state_of(trainer)
    assert trainer.train(reals_for(trainer), veto=True) is None
    assert differing(before, state_of(trainer)) == [] and trainer.progress == Progress()


def test_a_batch_that_is_staged_during_a_step_is_used_only_for_itself(make_trainer, monkeypatch):
    staging, plain = (make_trainer("fast", backbone="none", image_size=16) for _ in range(2))
    first = reals_for(plain)
    second, unused = (first._replace(pixels=first.pixels // n) for n in (2, 3))
    for batch in (first, second, first):
        plain.train(batch)
    uploads = mock.Mock(wraps=upload)
    monkeypatch.setattr("gantrain.training.trainer.upload", uploads)
    for batch, upcoming in ((first, second), (second, unused), (first, unused)):
        staging.train(batch, meanwhile=functools.partial(staging.stage, upcoming))
    assert differing(state_of(staging), state_of(plain)) == [] and uploads.call_count == 5


class Tf32(TorchDispatchMode):
    """Matrix products keep 10 bits of each factor."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function.overloadpacket.__name__ in ("mm", "bmm", "baddbmm"):
            cut = [
                (x.contiguous().view(torch.int32) + 4096 & -8192).view(x.dtype) for x in arguments
            ]
            arguments = (*arguments[:-2], *cut[-2:])
        return function(*arguments, **options or {})


@pytest.mark.parametrize("decay", [0, 1, 2, 8])
def test_muon_is_the_same_in_padded_batches_and_near_it_in_tf32(monkeypatch, decay):
    monkeypatch.setattr(muon, "_FREE_PADDING", 32)
    torch.manual_seed(0)
    grads = []
    for outputs in (20, 96, 32, 128):
        left, _, right = torch.linalg.svd(torch.randn(outputs, 288), full_matrices=False)
        spectrum = torch.arange(1.0, outputs + 1) ** -decay
        grads.append((left * spectrum @ right).view(outputs, 32, 3, 3))
    alone = muon.orthogonalized(grads)
    with as_on_a_gpu():
        padded = muon.orthogonalized(grads)
        with Tf32():
            rounded = muon.orthogonalized(grads)
    for expected, one, other in zip(alone, padded, rounded, strict=True):
        assert (one - expected).norm() < 1e-3 * expected.norm()
        assert 0 < (other - expected).norm() < 0.15 * expected.norm()


@pytest.mark.gpu
@both_recipes
def test_inductor_computes_the_same_step(make_trainer, recipe_name):
    """On a CPU, making its code takes minutes."""
    eager, compiled = (
        make_trainer(recipe_name, "cuda:0", compile=on, cuda_graphs=False) for on in (False, True)
    )
    means = (
        trainer.train(reals_for(trainer))["discriminator_loss"] for trainer in (eager, compiled)
    )
    assert next(means) == pytest.approx(next(means), rel=0.1)
