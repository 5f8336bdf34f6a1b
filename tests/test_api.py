import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from gantrain import Callback, UsageError, load_generator, train
from gantrain.inference.sampler import to_uint8
from gantrain.training.trainer import Trainer
from tests.models import CLASSES, TINY, both_recipes, gap, pixels
from tests.support import differing, needs_posix, saved


def test_importing_the_package_imports_no_torch():
    program = "import sys, gantrain; gantrain.train; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_train_in_a_thread_does_what_the_command_does_and_restores_torchs_state(
    gantrain, tiny, pictures
):
    words = ["--aug-types", "color,cutout", "--aug-prob", 1, "--extractor", "none", "--seed", 7]
    gantrain(*tiny, *words, "--num-train-steps", 2, "--name", "typed")
    Path("more.toml").write_text("seed = 7\naug-prob = 0")
    settings = TINY | {"aug_types": ["color", "cutout"], "aug_prob": 1, "config": Path("more.toml")}

    def in_a_notebook():
        with torch.no_grad():
            first = train([pictures], **settings, num_train_steps=2, max_minutes=1e-9)
            return first, train(**settings, max_minutes=None, deterministic=True)

    state = torch.get_rng_state()
    with ThreadPoolExecutor() as thread:
        first, last = thread.submit(in_a_notebook).result()
    assert (first.step, first.finished, last.step, last.finished) == (1, False, 2, True)
    assert last.checkpoint == Path("checkpoints/default/model_2.safetensors")
    assert last._repr_png_() == Path("samples/default/model_2.png").read_bytes()
    assert not differing(saved("typed"), saved())
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.are_deterministic_algorithms_enabled()


@needs_posix
def test_ctrl_c_saves_and_then_interrupts_the_caller(pictures, monkeypatch):
    step = Trainer.train

    def interrupted(*arguments, **options):
        os.kill(os.getpid(), signal.SIGINT)
        return step(*arguments, **options)

    monkeypatch.setattr(Trainer, "train", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(pictures, **TINY)
    finally:
        signal.signal(signal.SIGINT, before)
    assert saved().header.step == 1


class Misspelt(Callback):
    def on_scores(self, run, score):
        pass


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"imagesize": None}, "Did you mean `image_size`"),
        ({"image_size": 5}, "^`image_size` must be"),
        ({}, r"gantrain.train\(data='./images'\)"),
        ({"callbacks": [Callback]}, "instances of gantrain.Callback"),
        ({"callbacks": [Misspelt()]}, "on_scores is not one of the hooks"),
    ],
)
def test_a_wrong_setting_is_named(settings, cure):
    with pytest.raises(UsageError, match=cure):
        train(**settings)


@both_recipes
def test_the_module_matches_generate_even_inside_a_training_module(gantrain, model, kind):
    path = model(kind)
    gantrain("generate", "--load-from", path, "--seeds", "3-4", "--trunc-psi", 1, "--out", "out")
    generated = [pixels(f"out/seed_{seed}.png") for seed in (3, 4)]
    state = torch.get_rng_state()
    generator = load_generator(path.parent)
    assert torch.equal(state, torch.get_rng_state())
    assert gap(generator.pictures(np.arange(3, 5)), generated) <= 1

    z = generator.latents([3, 4]).requires_grad_()
    images = torch.nn.Sequential(generator).train()(z)
    assert images.abs().max() <= 1 and gap(to_uint8(images.detach()), generated) <= 1
    assert torch.autograd.grad(images.sum(), z)[0].abs().sum() > 0
    assert not any(weight.requires_grad for weight in generator.parameters())
    assert torch.allclose(*generator(z, truncation=0), atol=1e-5)


def test_labels_are_names_indices_or_weights(model):
    generator = load_generator(model("fast", "conditional", "guided"))
    assert (generator.classes, generator.guided) == (CLASSES, True)
    z = generator.latents(range(2))
    assert gap(to_uint8(generator(z)), generator.pictures(range(2))) <= 1
    roses = generator(z, "roses")
    for labels in (["roses"] * 2, torch.tensor([1, 1]), torch.eye(3)[[1, 1]]):
        assert torch.equal(generator(z, labels), roses)
    assert not torch.equal(generator(z, "tulips"), roses)
    assert not torch.equal(generator(z, "roses", torch.ones(2, 1, 32, 32)), roses)


def test_wrong_use_of_a_generator_is_named(model, pictures):
    plain, rich = (load_generator(model("fast", *s)) for s in ((), ("conditional", "guided")))
    z = plain.latents([0])
    for call, cure in [
        (lambda: load_generator(model("fast").parents[1]), "a run's folder"),
        (lambda: load_generator(pictures / "0.png"), "no gantrain checkpoint"),
        (lambda: plain(z[0]), r"\[N, 64\]"),
        (lambda: plain(z, "roses"), "no classes"),
        (lambda: plain(z, guides=torch.ones(1, 1, 32, 32)), "without guide maps"),
        (lambda: plain.pictures([-1]), "from 0 to"),
        (lambda: rich(z, "lily"), "daisy, roses, tulips"),
        (lambda: rich(z, [3]), "from 0 to 2"),
        (lambda: rich(z, guides=torch.ones(1, 1, 8, 8)), "1, 32, 32"),
    ]:
        with pytest.raises(UsageError, match=cure):
            call()
