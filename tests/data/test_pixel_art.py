import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.data.helpers import as_set, load, noise, pictures_by_name, save
from tests.support import draw_picture, saved

COLOURS = np.array([(0, 0, 0, 0), (0, 0, 0, 255), (230, 60, 40, 255), (250, 220, 120, 255)], "u1")
ART = {"pixel_art": True, "transparent": True}


def sprite(seed, side=16):
    return COLOURS[noise(side, side, seed=seed) % 4]


def enlarged(pixels, side):
    return Image.fromarray(pixels).resize((side, side), Image.Resampling.NEAREST)


def palette_of(loader):
    return np.array(loader.catalog.preprocessing.palette)


def colours_in(pixels):
    return np.unique(pixels.reshape(-1, pixels.shape[-1]), axis=0).tolist()


@pytest.mark.parametrize("image_size", [16, 32])
def test_enlarged_art_returns_to_its_own_grid(image_size):
    for seed, side in enumerate([16, 48, 128, 100]):
        save(f"art/{seed}.png", enlarged(sprite(seed), side))
    loader, batch = load("art", image_size=image_size, **ART)
    expected = [np.asarray(enlarged(sprite(seed), image_size)) for seed in range(4)]
    assert as_set(batch.pixels) == as_set(expected)
    assert palette_of(loader).tolist() == COLOURS.tolist()
    assert loader.resolved == {"palette": ("#000000", "#e63c28", "#fadc78")}


@pytest.mark.parametrize("saved_at", [24, 96, 100])
def test_art_that_does_not_divide_the_size_is_padded_not_stretched(capsys, saved_at):
    save("art/a.png", enlarged(sprite(0, 24), saved_at))
    picture = pictures_by_name("art", fit="pad", **ART)["a.png"]
    assert np.array_equal(picture, np.pad(sprite(0, 24), [(4, 4), (4, 4), (0, 0)]))
    assert "--image-size 24" in capsys.readouterr().out


def test_smooth_art_is_reduced_to_its_flat_colours():
    canvas = Image.new("RGBA", (288, 288))
    ImageDraw.Draw(canvas).circle((144, 144), 130, tuple(COLOURS[3]))
    ImageDraw.Draw(canvas).circle((120, 130), 50, tuple(COLOURS[2]))
    save("art/a.png", canvas.reduce(4))
    picture = pictures_by_name("art", image_size=16, palette_size=3, **ART)["a.png"]
    assert colours_in(picture) == COLOURS[[0, 2, 3]].tolist()
    assert (picture != np.asarray(canvas.resize((16, 16), 0))).any(2).mean() < 0.03


@pytest.mark.parametrize("flags", [{}, {"dataset_aug_prob": 1}, {"crop_size": 20}])
@pytest.mark.parametrize(
    ("transparent", "greyscale"), [(False, False), (True, False), (True, True)]
)
def test_every_pixel_is_in_a_palette_of_bounded_size(flags, transparent, greyscale):
    for seed in range(3):
        save(f"art/{seed}.png", draw_picture(seed, mode="RGBA"))
    flags = flags | {"transparent": transparent, "greyscale": greyscale}
    loader, batch = load("art", 12, pixel_art=True, palette_size=6, **flags)
    assert len(palette_of(loader)) == 6 and colours_in(batch.pixels) == sorted(
        palette_of(loader).tolist()
    )
    assert not transparent or set(palette_of(loader)[:, -1]) == {0, 255}


def test_a_bounded_palette_keeps_a_rare_but_distinct_colour():
    pixels = noise(32, 32, 3) // 16 + np.array([200, 30, 30], "u1")
    pixels[:3, :3] = (0, 0, 255)
    save("art/a.png", Image.fromarray(pixels))
    assert [0, 0, 255] in palette_of(load("art", pixel_art=True, palette_size=4)[0]).tolist()


def test_a_run_keeps_its_palette_and_shows_the_reals_in_it(train):
    for seed in range(4):
        save(f"art/{seed}.png", enlarged(sprite(seed), 64))
    train(0, "--data", "art", "--image-size", 16, "--pixel-art", "--transparent")
    save("art/other.png", draw_picture(0))
    train(1, "--data", "art", "--image-size", 16)
    assert saved().header.settings["palette"] == ["#000000", "#e63c28", "#fadc78"]
    assert colours_in(np.asarray(Image.open("samples/default/reals.png"))) == COLOURS.tolist()


def test_a_given_palette_is_used_as_it_is():
    save("art/a.png", Image.fromarray(sprite(0)))
    loader, batch = load("art", palette="FF0000,#000000", **ART)
    assert colours_in(batch.pixels) == [[0, 0, 0, 0], [0, 0, 0, 255], [255, 0, 0, 255]]
    assert loader.resolved == {} and not palette_of(load("art")[0]).size
