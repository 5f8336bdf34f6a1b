import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from gantrain.data.sources.video import Video
from tests.data.helpers import in_order, load


def write_video(path, count=20, rotation=0, pixel_aspect=1, **options):
    """At 10 frames a second. The left half shows the frame's number, and the right is white."""
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("libx264", 10, options={"crf": "5"}, width=64, height=32)
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(count):
            pixels = np.full((32, 64, 3), 255, np.uint8)
            pixels[:, :32] = 10 * number
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def frame_numbers(path, **flags):
    return np.rint(in_order(path, fit="stretch", **flags)[:, 16, 4, 0] / 10).tolist()


@pytest.mark.parametrize("path", ["clip.mp4", "clip.mkv"])
def test_a_videos_frames_are_thinned_by_the_flag_or_by_its_length(path, monkeypatch):
    write_video(path)
    assert frame_numbers(path, cache_gb=0) == frame_numbers(path) == list(range(20))
    assert frame_numbers(path, video_fps=2.5) == [0, 4, 8, 12, 16]
    assert frame_numbers(path, video_fps=0.001) == [0]
    monkeypatch.setattr("gantrain.data.sources.video.DEFAULT_MAX_FRAMES", 4)
    assert frame_numbers(path, cache_dir="fresh") == [0, 5, 10, 15]


def test_cutting_a_video_does_not_decode_it_again_for_each_cell(monkeypatch):
    passes, decode = [], Video._decode
    monkeypatch.setattr(Video, "_decode", lambda self: passes.append(1) or decode(self))
    loader, _ = load(write_video("clip.mp4", 5), cut="64x8")
    assert len(loader.catalog) == 20 and len(passes) == 2  # for the sizes, and for the cells


def test_frames_are_upright_and_have_square_pixels():
    loader, batch = load(write_video("phone.mp4", 1, rotation=90, pixel_aspect=2), fit="stretch")
    assert batch.pixels[0, 2, 16, 0] > 240 > 15 > batch.pixels[0, -2, 16, 0]  # anticlockwise
    assert loader.catalog.records[["width", "height"]].tolist() == [(32, 128)]


def test_a_video_that_is_cut_short_is_named_and_gives_what_it_has(capsys):
    path = write_video("cut.mp4", movflags="faststart")
    content = Path(path).read_bytes()
    os.truncate(path, len(content) - (len(content) - content.index(b"mdat")) // 6)
    assert 0 < len(frame_numbers(path)) < 20 and "cut.mp4" in capsys.readouterr().err


def write_frames(path, frames, codec="libx264", pixels="yuv444p", times=None, tag=None):
    """`times` are in hundredths of a second."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 100, width=frames[0].width, height=frames[0].height)
        stream.pix_fmt = pixels
        if codec == "libx264":
            stream.options = {"qp": "0", "preset": "ultrafast"}
        if tag:
            tag(stream)
        for number, frame in enumerate(frames):
            frame.pts, frame.time_base = times[number] if times else number, Fraction(1, 100)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def flat(colour, size=(32, 32), format="rgb24", dtype="u1"):
    return av.VideoFrame.from_ndarray(np.full((*size[::-1], len(colour)), colour, dtype), format)


@pytest.mark.parametrize("path", ["screen.mp4", "screen.mkv"])
def test_a_variable_frame_rate_is_thinned_by_time(path):
    times = [*range(0, 200, 10), 200, 300, 500, 600]
    write_frames(path, [flat([10 * number] * 3) for number in range(24)], times=times)
    assert frame_numbers(path, video_fps=1) == [0, 10, 20, 21, 22, 23]
    assert frame_numbers(path, video_fps=5) == [*range(0, 20, 2), 20, 21, 22, 23]


@pytest.mark.parametrize(
    ("path", "codec", "pixels"),
    [
        ("a.mov", "png", "rgba"),
        ("a.mov", "prores_ks", "yuva444p10le"),
        ("a.webm", "libvpx-vp9", "yuva420p"),
    ],
)
def test_alpha_goes_on_white_or_is_trained(path, codec, pixels):
    square = np.zeros((32, 32, 4), np.uint8)
    square[:, 16:] = 255, 0, 0, 255
    write_frames(path, [av.VideoFrame.from_ndarray(square, "rgba")], codec, pixels)
    assert np.allclose(in_order(path)[0, 9, [4, 28]], [[255] * 3, [255, 0, 0]], atol=6)
    assert np.allclose(in_order(path, transparent=True)[0, 9, [4, 28], 3], [0, 255], atol=2)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_clip_is_turned_and_then_mirrored_as_it_is_marked(degrees, mirrored):
    stored = np.zeros((32, 32, 3), np.uint8)
    stored[:8, :16] = 255
    frame = av.VideoFrame.from_ndarray(stored)
    write_frames("a.mp4", [frame], tag=lambda s: s.set_display_rotation(degrees, hflip=mirrored))
    expected = np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.allclose(in_order("a.mp4")[0], expected, atol=3)


@pytest.mark.parametrize(("size", "matrix"), [((1280, 720), "ITU709"), ((640, 480), "ITU601")])
def test_untagged_colours_go_by_the_size(size, matrix):
    planes = flat((200, 40, 60), size).reformat(
        format="yuv444p", dst_colorspace=matrix, dst_color_range="MPEG"
    )
    write_frames("a.mp4", [av.VideoFrame.from_ndarray(planes.to_ndarray(), "yuv444p")])
    assert np.allclose(in_order("a.mp4")[0], (200, 40, 60), atol=2)
    with av.open("a.mp4") as clip:  # Stored runs know a frame by its plain conversion.
        np.save("plain.npy", next(clip.decode()).to_ndarray(format="rgb24"))
    assert load("a.mp4")[0].catalog.fingerprint == load("plain.npy")[0].catalog.fingerprint


@pytest.mark.parametrize(
    ("transfer", "grey", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)], ids=["PQ", "HLG"]
)
def test_hdr_has_its_reference_levels(transfer, grey, white):
    def tag(stream):
        codec = stream.codec_context
        codec.color_trc, codec.color_primaries, codec.colorspace = transfer, 9, 9

    frames = [flat([65535 * level] * 3, format="rgb48le", dtype="u2") for level in (0, grey, white)]
    write_frames("a.mp4", frames, pixels="yuv444p10le", tag=tag)
    assert np.allclose(in_order("a.mp4").mean((1, 2, 3)), [0, 100, 248], atol=4)
