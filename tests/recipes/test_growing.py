"""--init-from into another size, colour mode or class count."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gantrain.runs import checkpoint
from tests import foreign
from tests.support import differing, draw_classes, draw_picture, sampler_of, saved

QUIETLY = ["--extractor", "none", "--num-image-tiles", 1]


@pytest.fixture
def start_from(gantrain, pictures):
    def run(source, *flags, steps=0, status=0):
        basics = ["--data", pictures, "--batch-size", 4, "--num-workers", 0, "--precision", "fp32"]
        words = [*basics, *QUIETLY, "--num-train-steps", steps, "--init-from", source, *flags]
        return gantrain(*words, status=status)

    return run


def images_of(saved_run, class_index=None):
    sampler = sampler_of(saved_run)
    z, labels, guides = sampler.inputs(range(4))
    if class_index is not None:
        labels = sampler.labels([class_index] * 4)
    return sampler.generator(z, labels, guides)


def mismatch(images, wanted):
    """The error at the smaller size, as a share of how much the pictures vary."""
    shape = [min(a, b) // 4 for a, b in zip(images.shape[2:], wanted.shape[2:], strict=True)]
    images, wanted = (F.adaptive_avg_pool2d(x, shape) for x in (images, wanted))
    return ((images - wanted).std() / wanted.std((0, 2, 3)).mean()).item()


@pytest.mark.parametrize(("size", "most"), [(128, 0.25), (48, 0.25), (16, 0.6)])
def test_a_resized_model_starts_with_the_same_pictures(model, start_from, kind, size, most):
    source = model(kind)
    assert f"for {size}x{size} px" in start_from(source, "--image-size", size, steps=1).out
    images = images_of(saved(number=0))
    assert images.shape[2:] == (size, size)
    if kind == "fast" or size > 16:  # Untrained, StyleGAN2's last block is most of its picture.
        assert mismatch(images, images_of(checkpoint.read(source))) < most
    assert any("generator." in name for name in differing(saved(number=0), saved()))


def test_a_grown_stylegan2_discriminator_agrees_with_the_small_one(model, start_from):
    from gantrain.networks.build import build_discriminator

    start_from(model("stylegan2"), "--image-size", 64)
    images, logits = F.interpolate(torch.randn(16, 3, 2, 2), 64, mode="bilinear"), []
    for side, x in (
        (checkpoint.read(model("stylegan2")), F.avg_pool2d(images, 2)),
        (saved(), images),
    ):
        network = build_discriminator(side.header.architecture, None)
        network.load_state_dict({k: torch.tensor(v) for k, v in side.part("discriminator").items()})
        logits.append(network([x])[0][:, 0])
    assert torch.corrcoef(torch.stack(logits))[0, 1] > 0.9


def test_another_shape_keeps_the_weights_and_can_grow_again(model, start_from, kind):
    said = start_from(model(kind), "--image-size", "80x30", "--name", "wide", steps=1).out
    assert "Kept" in said and images_of(saved("wide")).shape[2:] == (30, 80)
    start_from("checkpoints/wide", "--image-size", "160x60")
    assert mismatch(images_of(saved()), images_of(saved("wide"))) < 0.25


def test_alpha_grey_and_classes_are_added_without_changing_the_pictures(model, start_from, kind):
    before = images_of(checkpoint.read(model(kind)))
    flags = ["--transparent", "--greyscale", "--conditional", "--data", draw_classes(Path("three"))]
    assert "grey with alpha" in start_from(model(kind), *flags, steps=1).out
    for class_index in (0, 2):
        grey, alpha = images_of(saved(number=0), class_index).unbind(1)
        torch.testing.assert_close(grey, before.mean(1), atol=2e-3, rtol=0)
        torch.testing.assert_close(alpha, torch.ones_like(alpha))


def test_another_size_for_an_existing_run_prints_a_command_that_grows_it(gantrain, train):
    train(1, *QUIETLY)
    command = train(1, *QUIETLY, "--image-size", 64, status=2).err.split("`")[1]
    assert "--init-from checkpoints/default" in command
    gantrain(*shlex.split(command)[1:])
    assert saved("default-64").header.settings["image_size"] == 64


def test_a_model_of_stylegan2_pytorch_cannot_grow(start_from):
    assert "keeps its size" in start_from(foreign.PEER_FILE, "--image-size", 64, status=2).err


def test_the_codes_stay_white_when_the_source_saw_other_pictures(train, start_from, backbone):
    """The source's standardisers must not replace those that the pairing was fitted with."""
    for folder, scale in (("dim", 0.3), ("bright", 1)):
        pixels = np.stack([draw_picture(seed, (32, 32)) for seed in range(64)]) * scale
        np.save(f"{folder}.npy", pixels.astype(np.uint8))
    train(0, *QUIETLY, "--backbone", backbone, "--data", "dim.npy", "--name", "dim")
    train(0, *QUIETLY, "--backbone", backbone, "--data", "bright.npy", "--name", "bright")
    start_from("checkpoints/dim", "--data", "bright.npy")
    dim, bright, tuned = (
        saved(name).part("discriminator") for name in ("dim", "bright", "default")
    )
    assert "standardizers.3.scale" in differing(dim, bright)
    assert not [name for name in differing(tuned, bright) if name.startswith("standardizers")]
    # The same whitening, up to the rotation towards the source's codes.
    ours, theirs = (
        saved(name).arrays["regularizers.pairing.axes"] for name in ("default", "bright")
    )
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-3 * (theirs**2).max())
