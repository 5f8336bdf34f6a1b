"""Odd sizes, tiles and pixel art, in every kind of output."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gantrain import load_generator
from gantrain.api.pictures import TrainedGenerator
from gantrain.inference.pictures import enlarge
from tests.inference.stubs import PALETTE, stub_model
from tests.inference.test_interpolate import played
from tests.models import gap, pixels
from tests.support import draw_maps


def colours(picture):
    """Of its opaque pixels."""
    rgba = pixels(picture.convert("RGBA")).reshape(-1, 4)
    assert set(rgba[:, 3]) <= {0, 255}
    return set(map(tuple, rgba[rgba[:, 3] > 0, :3].tolist()))


def test_an_odd_size_works_in_grids_projection_and_every_video():
    generator = TrainedGenerator(stub_model("21x17"))
    pictures, grid = generator.pictures(range(5)), generator.grid(range(5))
    assert (generator.width, generator.height) == pictures[0].size == (21, 17)
    assert grid.size == (63, 34) and gap(grid.crop((21, 17, 42, 34)), pictures[4]) == 0
    assert generator.project(pictures[0], steps=60, backbone="none").psnr > 25
    for suffix, shape in ((".gif", (51, 63)), (".webp", (51, 63)), (".mp4", (52, 64))):
        pytest.importorskip("av") if suffix == ".mp4" else None
        frames, _ = played(generator.video([0, 1], "loop" + suffix, steps=4, scale=3))
        assert frames.shape == (4, *shape, 4)


def test_a_wide_guided_run_generates_projects_and_exports(gantrain, train, pictures):
    maps = draw_maps(pictures)
    train(1, "--image-size", "40x18", "--guides", maps, "--extractor", "none")
    gantrain("export", "--out", "g.safetensors")
    source = "--load-from", "g.safetensors", "--guides", maps / "3.png"
    gantrain("generate", *source, "--seeds", "0-1", "--out", "grid.png")
    words = "--steps", 1, "--backbone", "none", "--out", "found.safetensors"
    gantrain("project", pictures / "3.png", *source, *words)
    assert Image.open("grid.png").size == Image.open("found_compared.png").size == (80, 18)
    assert load_generator("g.safetensors").image_size == (40, 18)


def test_a_preview_repeats_tiles_and_enlarges_pixel_art():
    sampler = stub_model(tileable=True).sampler
    assert gap(sampler.preview(1), np.tile(next(sampler.pictures([0])), (2, 2, 1))) == 0
    sampler = stub_model("16x32", pixel_art=True).sampler
    assert gap(sampler.preview(1), next(sampler.pictures([0])).repeat(4, 0).repeat(4, 1)) == 0


def test_an_enlarged_tile_still_wraps():
    tile = np.random.default_rng(0).integers(0, 256, (17, 21, 3), np.uint8)
    middle = enlarge(np.tile(tile, (3, 3, 1)), 4)[68:136, 84:168]
    assert gap(enlarge(tile, 4, tileable=True), middle) <= 1 < gap(enlarge(tile, 4), middle)


@pytest.mark.parametrize("channels", [3, 4])
def test_pixel_art_keeps_its_palette(channels):
    generator = TrainedGenerator(stub_model(channels=channels, pixel_art=True))
    palette = set(map(tuple, PALETTE))
    assert colours(generator.pictures(0, scale=3)[0]) == palette
    assert colours(generator.sprite_sheet(range(3), scale=2)[0]) == palette
    frames = [frame.convert("RGBA") for frame in generator.frames([0, 1], steps=4, scale=2)]
    expected = np.stack(list(map(pixels, frames)))
    for suffix in (".gif", ".webp"):
        shown, _ = played(generator.video([0, 1], "loop" + suffix, steps=4, scale=2))
        assert gap(shown[..., 3], expected[..., 3]) == 0
        assert gap(shown * shown[..., 3:], expected * expected[..., 3:]) == 0


@pytest.mark.parametrize(
    ("layout", "size"), [((), (192, 128)), (("--columns", 2, "--padding", 3), (131, 198))]
)
def test_a_sheets_atlas_locates_each_sprite(gantrain, model, layout, size):
    words = "generate", "--load-from", model("fast"), "--seeds", "1-4,1", "--scale", 2
    gantrain(*words, "--out", "singles")
    words += layout
    for _ in range(2):  # The same command again is no clash.
        gantrain(*words, "--sheet", "--out", "sprites.png")
    atlas, sheet = json.loads(Path("sprites.json").read_text()), Image.open("sprites.png")
    assert atlas["meta"]["image"] == "sprites.png" and sheet.size == size
    assert atlas["meta"]["size"] == {"w": size[0], "h": size[1]}
    assert list(atlas["frames"]) == ["seed_1", "seed_2", "seed_3", "seed_4", "seed_1-2"]
    for name, frame in atlas["frames"].items():
        x, y, w, h = (frame["frame"][key] for key in "xywh")
        assert frame["sourceSize"] == {"w": 64, "h": 64}
        assert gap(sheet.crop((x, y, x + w, y + h)), pixels(f"singles/{name[:6]}.png")) <= 1

    Path("mine.json").write_text("mine")
    assert "mine.json exists" in gantrain(*words, "--sheet", "--out", "mine.png", status=2).err
    assert Path("mine.json").read_text() == "mine" and not Path("mine.png").exists()


def test_padding_is_clear_and_a_jpeg_lies_on_white():
    generator = TrainedGenerator(stub_model(channels=4, pixel_art=True))
    grid = pixels(generator.grid(range(3), columns=3, padding=16))
    assert grid.shape == (17, 3 * 21 + 32, 4) and not grid[:, 21:37].any()
    assert gap(grid[:, 37:58], generator.pictures(1)[0]) == 0
    jpeg, webp = (
        generator.save(range(3), f"a.{x}", columns=3, padding=16) for x in ("jpg", "webp")
    )
    assert pixels(jpeg)[:, 24:32].min() > 250
    assert gap(pixels(webp) * pixels(webp)[..., 3:], grid * grid[..., 3:]) == 0


def test_an_mp4_of_pixel_art_is_enlarged_and_keeps_its_colours():
    pytest.importorskip("av")
    generator = TrainedGenerator(stub_model("32x16", pixel_art=True))
    frames, _ = played(generator.video([0, 1], "large.mp4", steps=2))
    assert frames.shape == (2, 256, 512, 4)
    assert abs(frames[0, 8::16, 8::16, :3] - pixels(generator.pictures(0)[0])).mean() < 4
    assert played(generator.video([0, 1], "small.mp4", steps=2, scale=1))[0].shape[1:3] == (16, 32)


def test_interpolate_takes_scale(gantrain, model):
    words = "--seeds", "0,1", "--interpolation-num-steps", 2, "--scale", 3, "--out", "frames"
    gantrain("interpolate", "--load-from", model("fast"), *words)
    assert Image.open("frames/0000.png").size == (96, 96)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_captions_go_under_the_tiles_and_are_never_cut_off(channels):
    generator, seeds = TrainedGenerator(stub_model(channels=channels)), [1, 4_000_000_000]
    grid = np.atleast_3d(pixels(generator.grid(seeds, captions=True)))
    cells, left = np.split(grid, 2, axis=1), (grid.shape[1] // 2 - 21) // 2
    for cell, picture in zip(cells, generator.pictures(seeds), strict=True):
        assert gap(cell[:17, left : left + 21], np.atleast_3d(picture)) == 0
        assert cell[17:, [0, -1]].min() == 255 and cell[17:].min() < 128
    assert cells[0][17:].mean() > cells[1][17:].mean()  # More digits take more ink.


def test_captions_make_a_grid(gantrain, model):
    said = gantrain("generate", "--load-from", model("fast"), "--seeds", "1-2", "--captions")
    assert Image.open(said.out.split()[-1]).size == (64, 48)
