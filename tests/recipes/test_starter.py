"""The shipped starter, and fitting it to other networks."""

from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.starter import packed
from gantrain.networks.build import build_generator
from gantrain.recipes import Fast, starter
from gantrain.recipes.presets import PRESETS
from gantrain.runs import checkpoint
from tests.support import draw_classes, saved
from tests.training.test_step import make_trainer, reals_for  # noqa: F401

QUIETLY = ["--extractor", "none", "--num-image-tiles", 1]


def drawn(generator):
    torch.manual_seed(0)
    with torch.no_grad():
        return generator(torch.randn(8, 64))


def starters_pictures():
    shipped = checkpoint.read(starter.PATH)
    generator = build_generator(shipped.header.architecture)
    weights = shipped.part("generator_ema")
    generator.load_state_dict({name: torch.tensor(x).float() for name, x in weights.items()})
    return drawn(generator)


def likeness(one, other):
    """The cosine of the corner that both tensors have."""
    corner = tuple(slice(min(sides)) for sides in zip(one.shape, other.shape, strict=True))
    one, other = (x[corner].astype(float).ravel() for x in (one, other))
    return one @ other / np.linalg.norm(one) / np.linalg.norm(other)


@pytest.mark.parametrize(("capacity", "most"), [(8, 256), (9, 256), (24, 768)])
def test_wider_networks_draw_the_starters_pictures(make_trainer, capacity, most):  # noqa: F811
    sizes = {"image_size": 128, "network_capacity": capacity, "fmap_max": most}
    trainer = make_trainer("fast", backbone="none", **sizes)
    Fast(trainer.settings).start(trainer)
    for generator in (trainer.generator, trainer.generator_ema):
        torch.testing.assert_close(drawn(generator), starters_pictures(), atol=0.01, rtol=0)


def test_the_added_channels_learn(make_trainer):  # noqa: F811
    trainer = make_trainer(
        "fast", backbone="none", network_capacity=12, fmap_max=384, image_size=16
    )
    Fast(trainer.settings).start(trainer)
    from_new_to_old = trainer.generator.blocks[0].conv.weight[:128, 256:]
    assert not from_new_to_old.any()
    trainer.train(reals_for(trainer))
    assert from_new_to_old.abs().sum((0, 2, 3)).min() > 0


def test_a_new_run_takes_the_starter_at_any_size_and_width_unless_it_is_unwanted(train, pictures):
    name = "generator_ema.mapping.0.weight"
    theirs = checkpoint.read(starter.PATH).arrays[name]

    def begins_as_the_starter(run, *flags):
        said = train(0, *QUIETLY, "--name", run, *flags).out
        is_same = likeness(saved(run).arrays[name], theirs) > 0.999
        assert ("Starting from gantrain's pretrained weights" in said) == is_same
        return is_same

    classes = ["--conditional", "--data", draw_classes(Path("three"))]
    assert begins_as_the_starter("a", "--image-size", "150x60", "--transparent", *classes)
    assert begins_as_the_starter("b", "--image-size", 16, "--greyscale", "--guides", pictures)
    assert not begins_as_the_starter("c", "--init-from", "none")


def test_heads_are_kept_only_for_the_backbone_that_they_learnt_on(train, backbone, monkeypatch):
    def head(run):
        return saved(run).arrays["discriminator.heads.2.2.weight"]

    flags = [*QUIETLY, "--backbone", backbone]
    train(0, *flags, "--name", "other")
    shipped = checkpoint.read(starter.PATH).arrays["discriminator.heads.2.2.weight"]
    assert abs(likeness(head("other"), shipped)) < 0.2

    train(1, *flags, "--name", "broad", "--init-from", "none", "--seed", 1)
    monkeypatch.setattr(starter, "PATH", Path("starter.safetensors").absolute())
    starter.PATH.write_bytes(checkpoint.encode(packed(saved("broad"))))
    train(0, *flags, "--name", "wider", "--network-capacity", 6, "--fmap-max", 48)
    assert likeness(head("wider"), head("broad")) > 0.999


def test_the_shipped_starter_is_small_and_of_the_default_backbone():
    header = checkpoint.read(starter.PATH).header
    assert header.settings["backbone"] == PRESETS["laptop"].backbone
    assert starter.PATH.stat().st_size < 20e6
