from pathlib import Path

import numpy as np
import pytest
import torch

from gantrain.importers.read import read_model
from gantrain.runs import checkpoint
from tests import foreign
from tests.foreign import QUICKLY
from tests.importers.test_import import networks_of
from tests.models import gap
from tests.support import differing, draw_pictures, needs_posix, sampler_of, saved, steps_saved

SOURCE = "checkpoints/source/model_1.safetensors"
NETWORKS = ("generator", "generator_ema", "discriminator")


@pytest.fixture
def fine_tune(gantrain, tmp_path):
    """With no flag of the model's, and on other pictures."""
    others = draw_pictures(tmp_path / "others", range(20, 26))

    def run(steps, *words, source=SOURCE, status=0):
        flags = ["--data", others, *QUICKLY, "--init-from", source, "--num-train-steps", steps]
        return gantrain(*flags, *words, status=status)

    return run


def is_proportional(one, other):
    return np.allclose(one / np.linalg.norm(one), other / np.linalg.norm(other), atol=1e-6)


def classes_named(*names):
    folder = Path("_".join(names))
    for place, name in enumerate(names):
        draw_pictures(folder / name, range(2 * place, 2 * place + 2))
    return folder


def test_a_run_starts_from_the_weights_alone_and_then_just_continues(gantrain, fine_tune, recipe):
    old_habits = ["--keep-last", 5, "--seed", 1, "--learning-rate", 0.003]
    gantrain(*recipe, *QUICKLY, "--name", "source", "--num-train-steps", 1, *old_habits)
    fine_tune(1, "--freeze-d", 2)
    source, first = saved("source"), saved(number=0)
    for part in ("generator", "discriminator"):
        for name, array in source.part(part).items():
            # Spectral norms are estimated anew. The standardisers and prior follow the new data.
            if not name.endswith((".left", ".right")) and not name.startswith(
                ("standardizers.", "prior.")
            ):
                np.testing.assert_allclose(first.part(part)[name], array, rtol=1e-5, err_msg=name)
    assert gap(*(sampler_of(side).preview() for side in (source, first))) <= 1
    for part in ("generator_optimizer", "discriminator_optimizer"):
        assert not any(x.any() for name, x in first.part(part).items() if "scale" not in name)
    header = first.header
    assert (header.step, header.images_seen, header.seconds, header.parent) == (0, 0, 0, None)
    assert (header.settings["keep_last"], header.settings["seed"]) == ("all", 42)
    assert header.settings["learning_rate"] == 0.003
    assert header.architecture["ada"]["ramp_images"] <= 100_000

    def moved(part):
        before, after = first.part(part), saved().part(part)
        weights = (name for name in before if not name.startswith("prior."))
        return sum(np.abs(after[name] - before[name]).sum() for name in weights)

    # With a ramp, the first step would replace the average.
    assert 0 < moved("generator_ema") < 0.1 * moved("generator")

    fine_tune(2, "--freeze-d", 2, "--name", "unbroken")
    Path(SOURCE).unlink()
    assert "--init-from does not apply" in fine_tune(2).out
    assert steps_saved() == [0, 1, 2] and differing(saved(), saved("unbroken")) == []


@pytest.mark.parametrize(
    ("maker", "count", "frozen"),
    [
        ("NVIDIA", 5, ("b32.", "b16.conv0.")),
        ("stylegan2_pytorch", 4, ("blocks.0.", "blocks.1.conv0.")),
    ],
)
def test_freezing_spares_the_first_layers_and_no_others(fine_tune, maker, count, frozen):
    source = foreign.write_nvidia("a.pkl") if maker == "NVIDIA" else foreign.PEER_FILE
    fine_tune(1, "--freeze-d", count, source=source)
    before, after = (saved(number=number).part("discriminator") for number in (0, 1))
    still = {name for name in set(before) - set(differing(before, after)) if "weight" in name}
    assert still == {name for name in before if name.startswith(frozen) and "weight" in name}


def test_weights_that_do_not_fit_are_refused_by_their_difference(
    gantrain, train, fine_tune, pictures
):
    train(1, "--name", "source")
    for flags, difference in (
        (["--fmap-max", 64], "--fmap-max 32, not 64"),
        (["--recipe", "stylegan2"], "--recipe fast, and cannot change to stylegan2"),
        (["--guides", pictures], "without guide maps"),
        (["--load-from", SOURCE], "Pass one"),
    ):
        assert difference in fine_tune(1, *flags, status=2).err
    assert "Cannot read nowhere.pt" in fine_tune(1, source="nowhere.pt", status=2).err
    whole = saved("source")
    arrays = {name: x for name, x in whole.arrays.items() if name != "discriminator.heads.0.0.bias"}
    Path("holed").write_bytes(checkpoint.encode(checkpoint.Checkpoint(whole.header, arrays)))
    assert "heads.0.0.bias" in fine_tune(1, source="holed", status=2).err
    assert not Path("checkpoints/default").exists() and not Path("samples/default").exists()


def test_an_export_starts_a_run_and_continues_none(gantrain, train, fine_tune):
    train(1, "--name", "source")
    gantrain("export", "--name", "source", "--out", "g.safetensors")
    for flag in ("--load-from", "--disc-load-from"):
        assert "only a generator" in train(1, flag, "g.safetensors", status=2).err
    assert "no discriminator" in fine_tune(1, "--backbone", "none", source="g.safetensors").out
    started = sampler_of(saved(number=0), part="generator")
    assert gap(started.preview(), sampler_of(saved("source")).preview()) <= 1


def test_a_guided_model_needs_maps_and_shows_the_new_ones(train, fine_tune, pictures, tmp_path):
    train(1, "--name", "source", "--guides", pictures)
    assert "Pass --guides" in fine_tune(0, status=2).err
    fine_tune(0, "--guides", tmp_path / "others")
    assert "example_guides" in differing(
        saved().part("generator"), saved("source").part("generator")
    )
    new, old = (sampler_of(side).generator for side in (saved(), saved("source")))
    inputs = torch.randn(8, new.latent_dim), None, old.example_guides[:8]
    torch.testing.assert_close(
        *(torch.manual_seed(0) and net.train()(*inputs) for net in (new, old)), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(
    ("names", "order", "kept"),
    [
        (("2", "0", "7", "8"), ["0", "2", "7", "8"], {0: 0, 1: 2}),
        (("a", "0", "b"), ["0", "a", "b"], {0: 0, 1: 1, 2: 2}),
        (("a", "2", "b"), ["a", "b", "2"], {0: 0, 1: 1, 2: 2}),
        ((), [], {0: 0}),
    ],
)
def test_classes_carry_over_to_data_with_others_or_none(fine_tune, names, order, kept):
    source = foreign.write_nvidia("a.pkl", classes=3)
    fine_tune(0, *(["--data", classes_named(*names)] if names else []), source=source)
    assert saved().header.classes == order
    assert saved().header.settings["conditional"] == bool(names)
    new, old, z = networks_of(saved()), networks_of(read_model(source)), torch.randn(4, 7)
    for now, before in kept.items():
        ours, theirs = (
            torch.eye(len(order))[[now] * 4] if order else None,
            torch.eye(3)[[before] * 4],
        )
        images = old[1](z, theirs)
        torch.testing.assert_close(new[1](z, ours), images, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(
            new[2]([images], ours), old[2]([images], theirs), atol=1e-4, rtol=1e-4
        )


def test_the_fast_recipes_classes_carry_over_too(train, fine_tune):
    train(1, "--name", "source", "--conditional", "--data", classes_named("a", "b", "c"))
    fine_tune(1, "--data", classes_named("c", "d"))
    old, new = saved("source").arrays, saved(number=0).arrays
    assert np.array_equal(new["generator.embedding"][0], old["generator.embedding"][2])
    output = "discriminator.heads.0.6.weight"
    shared = 1 + saved().header.architecture["discriminator"]["code_dim"]
    assert is_proportional(new[output][:-1], old[output][[*range(shared), shared + 2]])
    assert len(new[output]) == shared + 2
    fine_tune(1, "--name", "flat")
    assert is_proportional(saved("flat", 0).arrays[output], old[output][:shared])


@needs_posix
def test_only_rank_0_needs_the_file_and_two_ranks_match_accumulation(processes, gantrain, pictures):
    """On networks with attention and a codebook, which must not drift from rank to rank."""
    flags = ["--data", pictures, *QUICKLY, "--num-train-steps", 2, "--cl-reg", "--freeze-d", 1]
    meeting = [
        "--batch-size",
        4,
        "--world-size",
        2,
        "--dist-url",
        f"file://{Path('meet').absolute()}",
    ]
    other = processes.gantrain(
        *flags, *meeting, "--rank", 1, "--init-from", "not here.pt", folder="elsewhere"
    )
    flags += ["--init-from", foreign.PEER_FILE]
    gantrain(*flags, "--gradient-accumulate-every", 2, "--name", "alone")
    gantrain(*flags, *meeting, "--rank", 0)
    other.finish()
    assert not list(Path("elsewhere").iterdir())
    assert "blocks.1.quantiser.codes" in differing(
        *(saved(number=number).part("discriminator") for number in (0, 1))
    )
    for part in NETWORKS:
        torch.testing.assert_close(saved().part(part), saved("alone").part(part), atol=1e-5, rtol=0)
