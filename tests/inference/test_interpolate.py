import sys
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from gantrain import load_generator
from gantrain.errors import GantrainError
from gantrain.inference.interpolate import SplineSegment
from gantrain.inference.video import VideoWriter
from gantrain.runtime.files import writing
from tests.inference.stubs import latent_of, model_of
from tests.models import both_recipes, gap, pixels, tiles
from tests.support import draw_picture, draw_pictures, files_under, needs_posix


@pytest.fixture
def interpolate(gantrain):
    def run(checkpoint, *words, status=0):
        return gantrain("interpolate", "--load-from", checkpoint, *words, status=status)

    return run


def frames_in(folder):
    return np.stack([pixels(path) for path in sorted(Path(folder).iterdir())])


def played(path):
    """The frames in RGBA, and the seconds that they last."""
    if Path(path).suffix == ".mp4":
        with pytest.importorskip("av").open(str(path)) as video:
            frames = [frame.to_image().convert("RGBA") for frame in video.decode(video=0)]
            return np.stack(list(map(pixels, frames))), video.duration / 1e6
    with Image.open(path) as video:
        assert video.info["loop"] == 0
        shown = [
            (pixels(f.convert("RGBA")), f.info["duration"]) for f in ImageSequence.Iterator(video)
        ]
    return np.stack([frame for frame, _ in shown]), sum(ms for _, ms in shown) / 1000


@both_recipes
def test_a_loop_passes_through_its_seeds_and_has_no_seam(interpolate, model, kind):
    checkpoint = model(kind, "conditional", "guided")
    interpolate(checkpoint, "--seeds", "5,1,9", "--out", "frames")
    frames = frames_in("frames")
    keyframes = load_generator(checkpoint).pictures([5, 1, 9])
    assert len(frames) == 75 and gap(frames[::25], keyframes) <= 1
    changes = np.abs(frames - np.roll(frames, 1, 0)).mean((1, 2, 3))
    assert changes[0] <= changes[1:].max() < np.abs(frames[0] - frames[25]).mean() / 4


def test_one_way_it_ends_on_the_last_seed_after_so_many_seconds(interpolate, model):
    words = "--seeds", "5,1,9", "--one-way", "--seconds", 1.5, "--fps", 6, "--save-frames"
    interpolate(model("fast"), *words, "--out", "morph.gif")
    generator, frames = load_generator(model("fast")), frames_in("morph")
    assert len(frames) == 9 and gap(frames[::4], generator.pictures([5, 1, 9])) <= 1
    assert gap(list(generator.frames([5, 1, 9], one_way=True, seconds=1.5, fps=6)), frames) <= 1
    gif = Image.open("morph.gif")
    assert (gif.info["version"], gif.info.get("loop")) == (b"GIF89a", None)
    assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == 1500
    assert Image.open(generator.video([0, 1], "a.webp", steps=2, one_way=True)).info["loop"] == 1


def test_the_path_has_no_corner_and_does_not_sag_towards_the_mean(model):
    loaded = model_of(model("fast"))
    keyframes = [latent_of(loaded, seed) for seed in range(5)]
    before, after, step = (
        SplineSegment(loaded, keyframes[:4]),
        SplineSegment(loaded, keyframes[1:]),
        1e-3,
    )
    arriving = before.at(1).styles - before.at(1 - step).styles
    leaving = after.at(step).styles - after.at(0).styles
    assert (arriving - leaving).norm() < 0.02 * leaving.norm()
    assert torch.isclose(before.at(0.5).styles.norm(), keyframes[0].styles.norm())


def test_tiles_divide_the_seeds_and_the_maps(interpolate, model):
    checkpoint, maps = model("fast", "conditional", "guided"), draw_pictures(Path("maps"), range(2))
    interpolate(
        *(checkpoint, "--seeds", "0-7", "--num-image-tiles", 2, "--interpolation-num-steps", 4),
        *("--class", "tulips", "--trunc-psi", 0.5, "--guides", maps, "--out", "frames"),
    )
    generator = load_generator(checkpoint)
    for tile, picture in enumerate(tiles("frames/0002.png").reshape(4, 32, 32, 3)):
        guide = maps / f"{tile % 2}.png"
        (keyframe,) = generator.pictures(
            2 * tile + 1, truncation=0.5, class_name="tulips", guide=guide
        )
        assert gap(picture, keyframe) <= 1


def test_with_no_seeds_each_call_makes_a_new_gif_of_a_grid(interpolate, model):
    for _ in range(2):
        interpolate(model("fast"), "--interpolation-num-steps", 2, "--save-frames", "--fps", 4)
    one, other = (Path(f"samples/default/loop_model_1-{number}") for number in range(2))
    frames, seconds = played(one.with_suffix(".gif"))
    assert (frames.shape, seconds) == ((2, 256, 256, 4), 0.5)
    assert gap(frames_in(one), frames_in(other)) > 10


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("suffix", [".gif", ".webp", ".mp4"])
def test_each_format_shows_its_frames_for_their_time_and_holds_none(suffix, mode):
    pytest.importorskip("av") if suffix == ".mp4" else None
    images = [draw_picture(seed, (128, 96), mode) for seed in range(9)]
    references = []

    def frames():
        for image in images:
            assert sum(frame() is not None for frame in references) <= 2
            frame = np.atleast_3d(np.array(image)).copy()
            references.append(weakref.ref(frame))
            yield frame

    VideoWriter(Path("video" + suffix), fps=30, save_frames=False).write(frames(), 9, {})
    shown, seconds = played("video" + suffix)
    wanted = [image.convert("RGBA") for image in images]
    if suffix != ".webp":
        wanted = [Image.alpha_composite(Image.new("RGBA", (128, 96), "white"), w) for w in wanted]
    assert seconds == pytest.approx(0.3)
    assert np.abs(shown - np.stack(list(map(pixels, wanted)))).mean() < 6


@pytest.mark.parametrize("suffix", [".gif", ".webp"])
def test_a_stop_leaves_no_file_and_gif_frames_reach_the_disk_as_they_come(suffix):
    def frames():
        noise = np.random.default_rng(0).integers(0, 256, (3, 128, 128, 3), np.uint8)
        yield from noise
        if suffix == ".gif":  # Pillow keeps a WebP's compressed frames until the last.
            assert sum(map(len, files_under(".").values())) > 10_000
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        VideoWriter(Path("video" + suffix), fps=20, save_frames=False).write(frames(), 9, {})
    assert not files_under(".")


@needs_posix
@pytest.mark.parametrize("suffix", [".gif", ".webp", ".mp4"])
@pytest.mark.parametrize("free_bytes", [10, 20_000])
def test_a_full_disk_is_named_and_leaves_no_file(suffix, free_bytes, capfd):
    import resource

    pytest.importorskip("av") if suffix == ".mp4" else None
    noise = np.random.default_rng(0).integers(0, 256, (12, 96, 96, 3), np.uint8)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(GantrainError, match="Free some space"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (free_bytes, limits[1]))
        try:
            VideoWriter(Path("video" + suffix)).write(noise, len(noise), {})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not files_under(".") and not capfd.readouterr().err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_an_mp4_on_a_disk_with_no_room_at_all_prints_no_traceback(capfd, monkeypatch):
    pytest.importorskip("av")

    @contextmanager
    def on_full_disk(path):
        with writing(path), Path("/dev/full").open("wb") as file:
            yield file

    monkeypatch.setattr("gantrain.inference.video.new_file", on_full_disk)
    noise = np.random.default_rng(0).integers(0, 256, (12, 96, 96, 3), np.uint8)
    for frames in (noise, noise[:2, :16, :16]):
        with pytest.raises(GantrainError, match="Free some space"):
            VideoWriter(Path("video.mp4")).write(frames, len(frames), {})
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("suffix", "limit"), [(".gif", 65_535), (".webp", 16_383), (".mp4", 16_384)]
)
def test_frames_may_be_as_wide_as_the_format_allows_and_no_wider(suffix, limit):
    pytest.importorskip("av") if suffix == ".mp4" else None
    frames = np.full((2, 2, limit + 1, 3), [[[[0]]], [[[255]]]], np.uint8)
    with pytest.raises(GantrainError, match=f"allows {limit:,} a side"):
        VideoWriter(Path("video" + suffix), save_frames=True).write(frames, 2, {})
    assert not files_under(".")
    VideoWriter(Path("video" + suffix)).write(frames[:, :, :limit], 2, {})
    assert played("video" + suffix)[0].shape == (2, 2, limit, 4)


def test_a_time_lapse_shows_the_previews_in_the_order_of_their_steps(gantrain):
    samples = Path("samples/default")
    samples.mkdir(parents=True)
    assert "--evaluate-every" in gantrain("interpolate", "--time-lapse", status=2).err
    for step, side in ((9, 64), (10, 64), (100, 32)):
        Image.new("L", (side, side), step).save(samples / f"step_{step}.png")
    (samples / "step_50.png").write_bytes(b"")
    assert "step_50.png" in gantrain("interpolate", "--time-lapse", "--out", "frames").err
    assert frames_in("frames").mean((1, 2)).tolist() == [9, 10, 100]
    gantrain("interpolate", "--time-lapse", "--seconds", 2, "--fps", 3, "--out", "slow")
    assert frames_in("slow").mean((1, 2)).tolist() == [9, 9, 10, 10, 100, 100]
    said = gantrain("interpolate", "--time-lapse", "--load-from", 0, status=2)
    assert "no use for --load-from" in said.err


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ("--seconds 0.01", "two frames"),
        ("--seconds 1 --interpolation-num-steps 9", "Drop one"),
        ("--seeds 1", "two or more"),
        ("--seeds 0-8 --num-image-tiles 2", "--seeds 0-15"),
        ("--out loop.avi", ".gif, .webp, .mp4"),
        ("--out loop.mp4", '".[video]"'),
        ("--out loop.gif --fps 60", "Lower --fps"),
        ("--out mine/0.gif", "another --out"),
        ("--out mine", "another --out"),
        ("--out mine.gif --save-frames", "another --out"),
        ("--time-lapse", "no use for --load-from"),
    ],
)
def test_bad_input_names_the_cure_and_writes_nothing(interpolate, model, monkeypatch, words, cure):
    monkeypatch.setitem(sys.modules, "av", None)
    Path("mine").mkdir()
    Path("mine/0.gif").write_text("mine")
    assert cure in interpolate(model("fast"), *words.split(), status=2).err
    assert files_under(".") == {Path("mine/0.gif"): b"mine"}
