"""Kinds of guide, guides that are made from the pictures, and pairs that are held out."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from gantrain.data.preprocess import Preprocessing
from gantrain.data.read import read_file
from gantrain.data.reading import strokes
from gantrain.errors import UsageError
from tests.data.helpers import as_set, load, save, settings_of
from tests.support import draw_picture, draw_pictures


def sketch(side=128, pen=2, ink="black", paper="white"):
    image = Image.new("RGBA", (side, side), paper)
    ImageDraw.Draw(image).ellipse(np.multiply((0.2, 0.3, 0.8, 0.7), side).tolist(), None, ink, pen)
    return image


def in_shadow(image):
    light = np.linspace(0.45, 0.9, image.width)[:, None]
    return Image.fromarray(np.uint8(np.asarray(image.convert("RGB")) * light))


def blob(ink, paper):
    image = Image.new("RGBA", (64, 64), paper)
    ImageDraw.Draw(image).ellipse((16, 16, 48, 48), ink)
    return image


def trained_on(guide, **flags):
    """What the run chose from the guides, and how its checkpoints then read a file."""
    draw_pictures(Path("set"), range(2), size=(32, 32))
    for name in "01":
        save(f"maps/{name}.png", guide)
    loader, batch = load("set", guides="maps", **flags)
    stored = asdict(settings_of("set", guides="maps", **flags | loader.resolved))

    def read(image):
        image.save("given.png")
        return read_file(Path("given.png"), Preprocessing.of_checkpoint(stored, 32, 3).of_guides())

    assert np.array_equal(read(guide), batch.guides[0])
    return stored["guide_kind"], read


@pytest.mark.parametrize(
    ("guide", "kind"),
    [
        (sketch(), "lines"),
        (sketch(ink="white", paper="black"), "lines"),
        (sketch(paper=0), "lines"),
        (blob("white", "black"), "mask"),
        (blob("red", 0), "mask"),
        (blob("black", "white"), "grey"),
        (draw_picture(0, (64, 64)), "colour"),
    ],
)
def test_the_run_finds_out_what_its_guides_are(guide, kind):
    found, read = trained_on(guide)
    assert found == kind and read(guide).shape == (32, 32, 3 if kind == "colour" else 1)


def test_a_kind_that_is_given_holds():
    kind, read = trained_on(faint := sketch(1024, 4), guide_kind="grey")
    assert kind == "grey" and read(faint).min() > 200


@pytest.mark.parametrize(
    "given",
    [
        sketch(paper=0),
        sketch(ink="white", paper=0),
        sketch(ink="white", paper="black"),
        sketch(ink="#8888ff"),
        sketch(1024, 4),
        sketch(2048, 2, paper=0),
        in_shadow(sketch(512, 4, ink="grey")),
    ],
    ids=["clear", "white on clear", "on black", "pale blue", "thin", "hairline", "photographed"],
)
def test_any_line_drawing_reads_as_black_on_white(given):
    _, read = trained_on(sketch())
    expected, found = (255.0 - read(image).ravel() for image in (sketch(), given))
    assert np.corrcoef(expected, found)[0, 1] > 0.85 and found.max() == 255
    assert (found == 0).mean() > 0.8


def test_a_blank_page_stays_blank():
    grain = np.random.default_rng(0).integers(240, 244, (256, 256), np.uint8)
    assert trained_on(sketch())[1](Image.fromarray(grain)).min() == 255


@pytest.mark.parametrize(("ink", "paper"), [("black", "white"), ("white", "black")])
def test_a_shape_on_a_clear_ground_reads_as_on_the_ground_of_training(ink, paper):
    _, read = trained_on(blob(ink, paper))
    assert np.array_equal(read(blob(ink, 0)), read(blob(ink, paper)))


def test_edges_follow_outlines_and_vary_with_their_seed():
    picture = blob((0, 130, 0), (255, 0, 0))  # of equal brightness
    radius = np.hypot(*np.indices((64, 64)) - 32)
    drawings = [strokes.edges(picture, seed)[..., 0] < 128 for seed in (None, *range(1, 12))]
    for drawn in drawings:
        assert drawn.sum() > 40 and np.abs(radius[drawn] - 16).max() < 4.5
    counts = [drawn.sum() for drawn in drawings]
    assert max(counts) > 1.5 * min(counts)


def test_made_guides_go_with_their_picture_and_depend_on_the_position_alone(pictures):
    grey = load(pictures, guides="grey", mirror=True)[1]
    assert np.abs(grey.pixels @ (0.299, 0.587, 0.114) - grey.guides[..., 0]).max() < 1
    edges, again = (load(pictures, 20, guides="edges")[1] for _ in range(2))
    assert np.array_equal(edges.guides, again.guides)
    assert len(as_set(edges.pixels)) == 10 and len(as_set(edges.guides)) == 20
    with pytest.raises(UsageError, match="learns to colour"):
        load(pictures, guides="grey", greyscale=True)


@pytest.mark.parametrize("half", ["left", "right"])
def test_side_by_side_pairs_are_split(half):
    for seed in range(3):
        picture = draw_picture(seed, (32, 32))
        halves = [ImageOps.invert(picture), picture][:: 1 if half == "left" else -1]
        save(f"pairs/{seed}.png", Image.fromarray(np.hstack(halves)))
    loader, batch = load("pairs", guides=half)
    assert as_set(batch.pixels) == {draw_picture(seed, (32, 32)).tobytes() for seed in range(3)}
    assert np.array_equal(batch.guides, 255 - batch.pixels)

    stored = asdict(settings_of("pairs", guides=half, **loader.resolved))
    reading = Preprocessing.of_checkpoint(stored, 32, 3).of_guides()
    ImageOps.invert(picture).save("alone.png")
    assert np.array_equal(
        *(read_file(Path(name), reading) for name in ("alone.png", "pairs/2.png"))
    )


def test_held_out_pairs_are_never_trained_on_and_stay_so_as_the_data_grows():
    def split(count, **flags):
        for folder, mode in (("set", "RGB"), ("maps", "L")):
            for seed in range(count):
                save(f"{folder}/{seed}.png", draw_picture(seed, (32, 32)).convert(mode))
        loader, batch = load("set", guides="maps", **flags)
        held_out = loader.held_out
        for pictures, guides in ((batch.pixels, batch.guides), (held_out.targets, held_out.guides)):
            assert np.abs(pictures @ (0.299, 0.587, 0.114) - guides[..., 0]).max() < 1
        assert len(as_set(batch.pixels) | as_set(held_out.targets)) == count
        assert len(batch.pixels) + len(held_out.targets) == count
        return loader.resolved.get("hold_out"), as_set(held_out.targets)

    share, few = split(60)
    assert share == 0.05 and few <= split(90, hold_out=share)[1] < split(90, hold_out=0.4)[1]


def test_a_validation_split_is_held_out_in_place_of_training_pairs():
    draw_pictures(Path("set/train"), range(45))
    draw_pictures(Path("set/val"), range(45, 48))
    loader, batch = load("set", guides="edges")
    assert (len(batch.pixels), len(loader.held_out.targets)) == (45, 3)
