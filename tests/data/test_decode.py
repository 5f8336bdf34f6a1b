import io
import struct
import zlib

import numpy as np
import png as pypng
import pytest
from hypothesis import given, strategies
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from gantrain.data.reading.decode import Options, decode
from gantrain.data.sources import Unusable
from tests.support import SHARED_DATA, draw_picture, needs_shared_data

FORMATS = SHARED_DATA / "formats"


def encoded(image, format, **options):
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def rgba(content, min_side=10_000):
    """RGBA values, from a file whose name gives no hint."""
    image = decode(io.BytesIO(content), "picture.txt", Options(min_side, 0)).image
    return np.asarray(image.convert("RGBA"), int)


def distance(one, other):
    one, other = (
        np.asarray(x.convert("RGBA")) if isinstance(x, Image.Image) else x for x in (one, other)
    )
    assert one.shape == other.shape
    return np.abs(one.astype(int) - other).mean()


@pytest.fixture(scope="module", autouse=True)
def _heif():
    pytest.importorskip("pillow_heif").register_heif_opener()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "HEIF"])
def test_each_format_is_told_by_its_content(format):
    picture = draw_picture(0, (96, 64))
    assert (
        distance(
            rgba(encoded(picture, format, **{"quality": 95} if format != "TIFF" else {})),
            picture,
        )
        < 5
    )


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(format, orientation):
    stored, exif = draw_picture(0, (96, 64)), Image.Exif()
    exif[0x0112] = orientation
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(stored, "PNG", exif=exif))))
    assert distance(rgba(encoded(stored, format, exif=exif.tobytes())), upright) < 8


def png_reference(content):
    """By an independent reader."""
    width, height, rows, info = pypng.Reader(bytes=content).read()
    samples = np.array([list(row) for row in rows]).reshape(height, width, -1)
    if "palette" in info and samples.shape[2] == 1 and not info["greyscale"]:
        return np.array([(*colour, 255)[:4] for colour in info["palette"]])[samples[..., 0]]
    white = 2 ** info["bitdepth"] - 1
    if not info["alpha"]:
        is_clear = (samples == info.get("transparent", -1)).all(2, keepdims=True)
        samples = np.dstack([samples, white * ~is_clear])
    return np.rint(samples[..., [0, 0, 0, 1] if info["greyscale"] else [0, 1, 2, 3]] * 255 / white)


@given(
    strategies.sampled_from(
        ["L;1", "L;2", "L;4", "L;8", "L;16", "LA;8", "LA;16", "RGB;8", "RGB;16", "RGBA;16"]
    ),
    strategies.tuples(strategies.integers(1, 9), strategies.integers(1, 9)),
    strategies.booleans(),
    strategies.booleans(),
)
def test_any_png_decodes_to_its_samples(kind, size, interlace, has_key):
    mode, depth = kind.split(";")
    samples = np.random.default_rng(size).integers(
        0, 2 ** int(depth), (size[1], size[0] * len(mode))
    )
    key = tuple(samples[0, : len(mode)].tolist()) if has_key and "A" not in mode else None
    content = io.BytesIO()
    options = {"greyscale": "L" in mode, "alpha": "A" in mode, "bitdepth": int(depth)}
    pypng.Writer(*size, interlace=interlace, transparent=key, **options).write(
        content, samples.tolist()
    )
    options = Options(ranges={"uint16": (0, 65535)})
    decoded = decode(io.BytesIO(content.getvalue()), "", options).image.convert("RGBA")
    assert np.abs(np.asarray(decoded, int) - png_reference(content.getvalue())).max() <= 1


@given(strategies.sampled_from(["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"]), strategies.data())
def test_a_damaged_file_is_a_picture_or_unusable_and_nothing_else(format, data):
    content = bytearray(encoded(draw_picture(0), format))
    content[data.draw(strategies.integers(0, len(content) - 1))] ^= 0x10
    try:
        pixels = rgba(content[: data.draw(strategies.integers(0, 2 * len(content)))])
    except Unusable as problem:
        assert str(problem)
    else:
        assert pixels.ndim == 3 and pixels.size


@pytest.mark.parametrize(
    ("samples", "tags"),
    [
        (np.array([[0, 128 * 257, 65535]], "<u2"), {}),
        (np.array([[0, 128 * 257, 65535]], ">u2"), {}),
        (np.array([[0, 128 * 257, 65535]], "<i4"), {}),
        (np.array([[0, 128 / 255, 1]], "<f4"), {}),
        (np.array([[65535, 127 * 257, 0]], "<u2"), {262: 0}),
    ],
)
def test_deep_grey_tiffs_are_scaled_not_clipped(samples, tags):
    content = encoded(Image.fromarray(samples), "TIFF", tiffinfo=tags)
    assert rgba(content)[0, :, 0].tolist() == [0, 128, 255]


def test_huge_or_damaged_metadata_does_not_cost_the_picture():
    text = PngImagePlugin.PngInfo()
    text.add_text("history", "x" * 2_000_000, zip=True)
    text.add_text("author", "someone")
    content = encoded(draw_picture(0), "PNG", pnginfo=text).replace(b"someone", b"garbled")
    assert distance(rgba(content), draw_picture(0)) == 0


def test_cmyk():
    assert (
        distance(
            rgba(encoded(draw_picture(0).convert("CMYK"), "JPEG", quality=95)),
            draw_picture(0),
        )
        < 2
    )


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_an_icc_profile_is_obeyed_and_a_broken_one_ignored(mode):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    picture = (
        draw_picture(0, mode="RGBA").convert(mode) if mode != "P" else draw_picture(0).convert(mode)
    )
    stored = np.asarray(picture.convert("RGBA"))
    assert (
        distance(rgba(encoded(picture, "PNG", icc_profile=swapped)), stored[..., [2, 1, 0, 3]]) < 1
    )
    assert distance(rgba(encoded(picture, "PNG", icc_profile=b"broken")), stored) == 0


@pytest.mark.parametrize(("format", "mode"), [("JPEG", "RGB"), ("PNG", "RGBA"), ("GIF", "P")])
def test_a_large_picture_is_reduced_early_to_the_same_view(monkeypatch, format, mode):
    monkeypatch.setattr("gantrain.data.reading.decode._BAND_PIXELS", 10_000)
    content = encoded(draw_picture(0, (1203, 901)).convert(mode), format)
    early = Image.fromarray(rgba(content, 32).astype(np.uint8))
    assert 64 <= early.height < 128
    assert (
        distance(
            early.resize((40, 30)), Image.open(io.BytesIO(content)).convert("RGBA").resize((40, 30))
        )
        < 2
    )


def test_a_camera_jpeg_with_a_preview_has_its_own_size():
    photo = draw_picture(0, (512, 384))
    content = encoded(photo, "MPO", save_all=True, append_images=[photo.reduce(4)])
    decoded = decode(io.BytesIO(content), "a.jpg", Options(16, 0))
    assert decoded.size == (512, 384) and decoded.image.width < 512


@pytest.mark.parametrize("format", ["TGA", "DDS"])
def test_game_textures(format):
    picture = draw_picture(0, mode="RGBA")
    decoded = decode(io.BytesIO(encoded(picture, format)), f"a.{format}", Options())
    assert distance(decoded.image, picture) == 0


@pytest.mark.parametrize(
    ("size", "limit"),
    [
        ((16_000,) * 2, "250 megapixels"),
        ((10**5,) * 2, "250 megapixels"),
        ((1, 10**8), "100,000 px"),
    ],
)
def test_a_picture_past_the_limit_is_refused_from_its_header(size, limit):
    content = bytearray(encoded(draw_picture(0), "PNG"))
    content[16:24] = struct.pack(">II", *size)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(Unusable, match=f"limit of {limit}"):
        rgba(content)


@needs_shared_data
def test_pngsuite_matches_an_independent_reader():
    paths = sorted((FORMATS / "pngsuite").glob("*.png"))
    wrong = [
        path.name
        for path in paths
        if np.abs(rgba(path.read_bytes()) - png_reference(path.read_bytes())).max() > 1
    ]
    assert len(paths) > 150 and wrong == []


@needs_shared_data
def test_photographs_in_all_orientations_come_out_alike():
    first, *others = (rgba(path.read_bytes(), 64) for path in sorted(FORMATS.glob("exif/*.jpg")))
    assert len(others) == 7 and all(distance(first, other) < 3 for other in others)


@needs_shared_data
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("pillow/rot0mir0.avif", "pillow/rot1mir0.avif"),
        ("pillow/rot0mir0.avif", "pillow/rot2mir1.avif"),
        ("pillow/pil_sample_rgb.jpg", "pillow/pil_sample_cmyk.jpg"),
        ("pillow/pil_sample_rgb.jpg", "pillow/tiff_strip_cmyk_jpeg.tif"),
        ("pillow/flower2.jpg", "pillow/flower2.webp"),
        ("pillow/iss634.gif", "pillow/iss634.webp"),
        ("pillow/16bit.cropped.tif", "pillow/16bit.MM.cropped.tif"),
        ("heif/L_8__128x128.heif", "heif/L_10__128x128.heif"),
        ("heif/RGB_10__128x128.heif", "heif/RGB_12__128x128.heif"),
    ],
)
def test_one_picture_stored_in_two_ways_comes_out_alike(one, other):
    tolerance = 8 if "avif" in one else 4  # Each of those has its own rotation written on it.
    assert distance(*(rgba((FORMATS / name).read_bytes()) for name in (one, other))) < tolerance


@needs_shared_data
def test_twelve_bit_samples_are_scaled_by_their_own_range():
    path = FORMATS / "pillow" / "12bit.cropped.tif"
    expected = np.rint(np.asarray(Image.open(path)) / 4095 * 255)
    assert expected.any() and np.array_equal(rgba(path.read_bytes())[..., 0], expected)
