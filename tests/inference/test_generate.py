import re
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, strategies
from PIL import Image

from gantrain import load_generator
from gantrain.evaluation.selection import Picked
from gantrain.inference.outputs import output_names
from gantrain.inference.sampler import Sampler, to_uint8
from tests import foreign
from tests.inference.stubs import model_around, model_of
from tests.models import CLASSES, both_recipes, gap, pixels, tiles
from tests.support import checkpoints_of, draw_picture, draw_pictures, files_under, sampler_of


@pytest.fixture
def generate(gantrain):
    def run(checkpoint, *words, status=0):
        return gantrain("generate", "--load-from", checkpoint, *words, status=status)

    return run


def test_seeds_give_the_same_pictures_alone_in_a_range_and_in_previews(gantrain, generate, recipe):
    gantrain(*recipe, "--num-train-steps", 2)
    alone = shutil.move(checkpoints_of().path(1), "alone.safetensors")
    generate(alone, "--seeds", "0-40,99", "--trunc-psi", 1, "--out", "range")
    generate(alone, "--seeds", 1, "--trunc-psi", 1, "--out", "single")
    assert {path.name for path in Path("range").iterdir()} == {
        f"seed_{seed}.png" for seed in (*range(41), 99)
    }
    tile = tiles("samples/default/model_1.png")[0, 1]
    for folder in ("range", "single"):
        assert gap(pixels(f"{folder}/seed_1.png"), tile) <= 1
    assert gap(pixels("range/seed_2.png"), tile) > 10
    notes = {"seed": "99", "trunc_psi": "1.0", "checkpoint": "alone.safetensors", "step": "2"}
    assert notes.items() <= Image.open("range/seed_99.png").info.items()

    def variety(psi):
        generate(alone, "--trunc-psi", psi, "--num-image-tiles", 3, "--out", f"{psi}.png")
        return tiles(f"{psi}.png").std((0, 1)).mean()

    assert variety(0) < 0.1 < variety(0.5) < variety(1)


@pytest.mark.parametrize(
    ("flags", "mode"),
    [
        ("", "RGB"),
        ("--transparent", "RGBA"),
        ("--greyscale", "L"),
        ("--greyscale --transparent", "LA"),
    ],
)
def test_a_grid_has_the_models_channels(gantrain, recipe, flags, mode):
    gantrain(*recipe, *flags.split(), "--num-train-steps", 1, "--num-image-tiles", 1)
    grid = Image.open(gantrain("generate").out.split()[-1])
    assert (grid.mode, grid.size) == (mode, (256, 256))


def test_nearly_clear_becomes_clear_and_nearly_opaque_opaque():
    grey, alpha = to_uint8(torch.tensor([-0.9, 0, 0.9]).expand(1, 2, 1, 3))[0, 0].T
    assert (grey.tolist(), alpha.tolist()) == ([13, 128, 242], [0, 128, 255])


def test_a_mixing_table_takes_coarse_styles_from_rows_and_fine_from_columns(generate, model):
    checkpoint = model("stylegan2")
    generate(checkpoint, "--seeds", "1,2", "--mix-seeds", "2-4", "--mix-from", 3, "--out", "t.png")
    generate(checkpoint, "--seeds", "1,2", "--mix-seeds", "2-4", "--out", "half.png")
    sampler = sampler_of(checkpoints_of().load(str(checkpoint)).checkpoint)
    plain, table = list(sampler.pictures(range(5))), tiles("t.png")
    assert gap(table[1:, 0], plain[1:3]) <= 1 and gap(table[0, 1:], plain[2:5]) <= 1

    coarse, fine = sampler.generator.styles(sampler.latents([1, 4]))
    for path, start in (("t.png", 3), ("half.png", 4)):
        mixed = sampler.generator.synthesize(torch.cat([coarse[:start], fine[start:]])[None])
        assert gap(tiles(path)[1, 3], to_uint8(mixed)[0]) <= 1
    assert gap(table, tiles("half.png")) > 1


@both_recipes
def test_num_generate_writes_new_sets_of_raw_ema_and_mixed_grids(generate, model, kind):
    checkpoint, small = model(kind), ["--num-image-tiles", 2]
    generate(checkpoint, *small, "--num-generate", 2, "--out", "sets")
    generate(checkpoint, *small, "--num-generate", 1, "--out", "sets")
    kinds = ("", "-ema", "-mr") if model_of(checkpoint).generator.num_ws > 1 else ("", "-ema")
    grids = {path.stem.removeprefix("generated_model_1-"): path for path in Path("sets").iterdir()}
    assert set(grids) == {f"{number}{kind}" for number in range(3) for kind in kinds}

    generate(checkpoint, "--seeds", "8-11", "--out", "ema.png")
    assert gap(pixels(grids["2-ema"]), pixels("ema.png")) == 0
    if "2-mr" in grids:
        mixed, ema = tiles(grids["2-mr"]), tiles("ema.png")
        assert gap(mixed[[0, 1], [0, 1]], ema[0]) <= 1 < gap(mixed[0, 1], ema[0, 0])


def test_raw_uses_the_generator_as_trained(generate, model):
    one, other = (checkpoints_of().load(str(model("fast").with_stem(f"model_{n}"))) for n in (0, 1))
    arrays = {**other.checkpoint.arrays}
    arrays |= {n: a for n, a in one.checkpoint.arrays.items() if n.startswith("generator.")}
    checkpoints_of().write(
        replace(
            other.checkpoint, header=replace(other.checkpoint.header, parent=None), arrays=arrays
        )
    )
    for out, *words in (("raw", 0, "--raw"), ("ema", 0), ("0", one.path), ("1", other.path)):
        generate(*words, "--num-image-tiles", 2, "--out", f"{out}.png")
    generate(0, "--num-generate", 1, "--num-image-tiles", 2, "--out", ".")
    assert gap(pixels("raw.png"), pixels("0.png")) == 0 < gap(pixels("raw.png"), pixels("1.png"))
    assert gap(pixels("ema.png"), pixels("1.png")) == 0
    assert gap(pixels("generated_model_0-0.png"), pixels("raw.png")) == 0


@both_recipes
def test_class_picks_the_class(generate, model, kind):
    checkpoint = model(kind, "conditional", "guided")
    generate(checkpoint, "--seeds", "0-2", "--out", "turns")
    generate(checkpoint, "--seeds", "0-2", "--class", "Roses", "--out", "roses")
    for seed, name in enumerate(CLASSES):
        default, rose = (Image.open(f"{folder}/seed_{seed}.png") for folder in ("turns", "roses"))
        assert (default.info["class"], rose.info["class"]) == (name, "roses")
        assert (gap(pixels(default), pixels(rose)) > 1) == (name != "roses")
    assert "daisy, roses, tulips" in generate(checkpoint, "--class", "rose", status=2).err


@both_recipes
def test_maps_are_preprocessed_as_in_training_and_name_their_pictures(generate, model, kind):
    checkpoint = model(kind, "conditional", "guided")  # It was trained with --fit pad.
    Path("maps/more").mkdir(parents=True)
    Image.new("L", (64, 32), "white").save("maps/wide.png")
    Image.new("L", (32, 32), "black").save("maps/more/dark.bmp")
    Path("maps/notes.txt").write_text("no map")
    Path("maps/broken.png").write_text("no map either")
    said = generate(checkpoint, "--guides", "maps", "--seeds", 7, "--out", "out")
    assert "broken.png" in said.err and "notes.txt" not in said.text
    assert set(files_under("out")) == {Path("out/wide.png"), Path("out/more/dark.png")}

    band = torch.full((1, 32, 32), -1.0)
    band[:, 8:24] = 1
    (expected,) = load_generator(checkpoint).pictures([7], guide=band)
    assert gap(pixels("out/wide.png"), expected) <= 1 < gap(pixels("out/more/dark.png"), expected)

    generate(checkpoint, "--guides", "maps/wide.png", "--seeds", "7-8", "--out", "several")
    assert {path.name for path in files_under("several")} == {"wide_seed_7.png", "wide_seed_8.png"}
    Image.new("L", (64, 32), "grey").save("maps/wide.png")
    changed = generate(checkpoint, "--guides", "maps", "--seeds", 7, "--out", "out", status=2)
    assert "holds something else" in changed.err


def test_maps_are_never_overwritten_and_an_archive_writes_only_into_out(generate, model):
    checkpoint = model("fast", "conditional", "guided")
    before = files_under(draw_pictures(Path("maps"), range(2)))
    generate(checkpoint, "--guides", "maps", "--out", "maps", status=2)
    assert files_under("maps") == before
    with zipfile.ZipFile("maps.zip", "w") as archive:
        for name in ("../up.png", "a.png", "A.jpg"):
            archive.writestr(name, Path("maps/0.png").read_bytes())
    generate(checkpoint, "--guides", "maps.zip", "--out", "out")
    assert {str(path.relative_to("out")) for path in files_under("out")} == {
        *("up.png", "A.png", "a-2.png")
    }


@given(strategies.lists(strategies.text("aA.-2/\\: ", max_size=6), max_size=8))
def test_output_names_differ_and_stay_in_their_folder(paths):
    names = output_names(paths)
    assert len({name.casefold() for name in names}) == len(paths)
    assert all(Path("out") in Path("out", name).parents for name in names)
    assert not any(".." in Path(name).parts for name in names)


def test_an_imported_generator_keeps_its_mean_style_until_it_is_trained(model):
    saved = checkpoints_of().load(str(model("stylegan2"))).checkpoint
    stored = np.full(32, 7, np.float32)
    arrays = {**saved.arrays, "generator_ema.mapping.w_avg": stored}
    architecture = {**saved.header.architecture, "imported": True}
    for step in (0, 1):
        header = replace(saved.header, step=step, architecture=architecture)
        sampler = sampler_of(replace(saved, header=header, arrays=arrays))
        mean = sampler.generator.styles(sampler.latents([0]), None, 0.0)[0, 0]
        assert np.allclose(mean, stored) == (step == 0)


@pytest.mark.parametrize("side", [32, 1024])
def test_truncations_centre_is_within_2_percent(side):
    generator = foreign.style_networks()[1]
    generator.width = generator.height = side  # Calibration runs only the mapping network.
    styles = generator.mapping(torch.randn(100_000, 7), None).detach()
    error = model_around(generator).generator.mapping.w_avg - styles.mean(0)
    assert error.norm() < 0.02 * styles.std(0).norm()


def test_in_sets_of_grids_the_maps_take_turns(generate, model):
    checkpoint, maps = model("fast", "conditional", "guided"), draw_pictures(Path("maps"), range(3))
    generate(checkpoint, "--guides", maps, "--num-generate", 1, "--num-image-tiles", 2)
    grid = tiles("samples/default/generated_model_1-0-ema.png").reshape(4, 32, 32, 3)
    generator = load_generator(checkpoint)
    for seed, tile in enumerate(grid):
        (expected,) = generator.pictures(seed, guide=maps / f"{seed % 3}.png")
        assert gap(tile, expected) <= 1


def test_pick_writes_the_seeds_that_it_names(generate, model, extractor):
    words = "--pick", 3, "--seeds", "10-21", "--extractor", extractor, "--out", "best"
    said = generate(model("fast"), *words).out
    seeds = list(map(int, re.search(r"Picked --seeds (\S+)", said)[1].split(",")))
    assert len(set(seeds) & set(range(10, 22))) == 3 and seeds != [10, 11, 12]
    assert {path.stem for path in Path("best").iterdir()} == {f"seed_{seed}" for seed in seeds}
    generator = load_generator(model("fast"))
    assert generator.pick(3, range(10, 22), extractor=extractor) == seeds


@pytest.mark.parametrize("left", [0, 2])
def test_pick_counts_the_copies_and_fails_if_nothing_is_left(generate, model, monkeypatch, left):
    def pick_best(header, pictures, count, **options):
        return Picked(list(range(left)), len(list(pictures)) - left)

    monkeypatch.setattr("gantrain.evaluation.selection.pick_best", pick_best)
    monkeypatch.setattr("gantrain.api.pictures._MIN_SAMPLES_A_LINE", 4)
    said = generate(model("fast"), "--pick", 3, "--seeds", "0-5", status=int(not left))
    assert "Compared 4 of 6" in said.out and f"Dropped {6 - left} near copies" in said.out
    assert f"That leaves {left}" in said.err and len(files_under(".")) == left


@pytest.mark.parametrize(("suffix", "format"), [("jpg", "JPEG"), ("webp", "WEBP")])
def test_jpeg_and_webp_hold_the_pictures_and_are_not_written_twice(generate, model, suffix, format):
    for seeds in ("0-1", "0-2"):
        generate(model("fast"), "--seeds", seeds, "--format", suffix, "--out", "out")
        generate(model("fast"), "--seeds", "1", "--out", f"grid.{suffix.upper()}")
    assert set(files_under("out")) == {Path(f"out/seed_{seed}.{suffix}") for seed in range(3)}
    (expected,) = load_generator(model("fast")).pictures(1)
    for path in (f"out/seed_1.{suffix}", f"grid.{suffix.upper()}"):
        assert Image.open(path).format == format
        assert abs(pixels(Image.open(path).reduce(4)) - pixels(expected.reduce(4))).mean() < 4
    other = "--seeds", 1, "--trunc-psi", 0.5, "--format", suffix, "--out", "out"
    assert "holds something else" in generate(model("fast"), *other, status=2).err


def test_truncation_is_1_unless_it_is_given(generate, model):
    generate(model("stylegan2"), "--seeds", 0, "--out", "out")
    (whole,), (truncated,) = (
        load_generator(model("stylegan2")).pictures(0, truncation=psi) for psi in (1, 0.75)
    )
    assert gap(pixels("out/seed_0.png"), whole) == 0 < gap(whole, truncated)


def test_a_checkpoint_opens_without_calibrating_and_gives_the_same_pictures(model, monkeypatch):
    saved = checkpoints_of().load(str(model("fast"))).checkpoint
    arrays = {name: x for name, x in saved.arrays.items() if not name.startswith("calibration.")}
    afresh = sampler_of(replace(saved, arrays=arrays))
    monkeypatch.delattr(Sampler, "_calibrate")
    assert gap(sampler_of(saved).preview(2), afresh.preview(2)) == 0


def test_nothing_is_overwritten(generate, model):
    checkpoint = model("fast")
    assert generate(checkpoint).out != generate(checkpoint).out
    generate(checkpoint, "--seeds", "1-2", "--out", "out")
    generate(checkpoint, "--seeds", "1-3", "--out", "out")
    Path("out/seed_8.png").write_text("mine")
    draw_picture(0).save("out/seed_9.png")
    before = files_under("out")
    for clash in (
        [checkpoint, "--seeds", "4-8", "--out", "out"],
        [checkpoint, "--out", "out/seed_9.png"],
        [checkpoint, "--seeds", "0-1", "--trunc-psi", 0.5, "--out", "out"],
        [checkpoint.with_stem("model_0"), "--seeds", "0-1", "--out", "out"],
    ):
        assert "another --out" in generate(*clash, status=2).err
    assert files_under("out") == before and len(before) == 5


@pytest.mark.parametrize(
    ("kind", "words", "cure"),
    [
        ("fast", "--seeds 9-3", "such as 1,5,10-20"),
        ("fast", "--seeds 0-4000000000 --out all.png", "Give --out a folder"),
        ("fast", "--class roses", "--conditional"),
        ("fast", "--guides .", "without guide maps"),
        ("r3gan", "--seeds 1 --mix-seeds 2", "--recipe stylegan2"),
        ("fast", "--seeds 1 --num-image-tiles 2", "no use for --num-image-tiles"),
        ("fast", "--seeds 1 --num-generate 2", "no use for --seeds"),
        ("fast", "--out grid.bmp", "a .png, .jpg or .webp file"),
        ("fast", "--out grid.png --format jpg", "does not suit --format jpg"),
        ("fast", "--seeds 0-1 --columns 600 --out wide.webp --sheet", "16,383 a side"),
        ("fast", "--columns 4096 --padding 512", "Lower --padding"),
        ("fast", "--spread 0.5", "without --around"),
        ("fast", "--image-size 512", "Use --scale"),
        ("fast", "--around 1,2", "one seed"),
        ("fast", "--around 1 --spread 2", "from 0 to 1"),
        ("fast", "--edit 2", "such as 0:+2,3:-1"),
        ("fast", "--edit 0:nan", "such as 0:+2,3:-1"),
        ("stylegan2", "--seeds 1 --edit 99:1", "has directions 0 to"),
        ("fast", "--scale 100", "Lower --scale to 32"),
        ("fast", "--sheet --captions", "no use for --captions"),
        ("fast", "--pick 5 --seeds 0-3", "Give more --seeds"),
        ("fast", "--extractor dinov2", "without --pick"),
        ("stylegan2", "--mix-seeds 2", "with --seeds"),
        ("stylegan2", "--mix-from 2", "Without --mix-seeds"),
        ("stylegan2", "--seeds 1 --mix-seeds 2 --mix-from 8", "from 1 to 7"),
    ],
)
def test_bad_input_names_the_cure_and_writes_nothing(generate, model, kind, words, cure):
    assert cure in generate(model(kind), *words.split(), status=2).err
    assert not files_under(".")


def test_a_file_that_is_not_a_checkpoint(generate, pictures):
    assert "no gantrain checkpoint" in generate(pictures / "0.png", status=2).err
