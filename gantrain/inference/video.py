"""Writing frames as GIF, WebP, MP4 or numbered PNGs. Each is encoded as it arrives."""

import importlib.util
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import GifImagePlugin, Image

from gantrain.data.resize import on_white
from gantrain.errors import UsageError, install_command, setting
from gantrain.inference.outputs import (
    Metadata,
    new_file,
    refuse_existing,
    refuse_used_folder,
    write_picture,
)
from gantrain.inference.pictures import to_image
from gantrain.runtime import console

_OTHER_SUFFIXES = (".png", ".apng", ".jpg", ".jpeg", ".avif", ".avi", ".mkv", ".mov", ".webm")
_MAX_SIDES = {".gif": 65_535, ".webp": 16_383, ".mp4": 16_384}
_GIF_CLEAR_INDEX = 255


class _Video(NamedTuple):
    frames: Iterator[Image.Image]
    frame_count: int
    fps: float
    pixel_art: bool
    loops: bool


class VideoWriter:
    """Checks its destination when it is built, before any frame has been generated."""

    def __init__(
        self, out: Path, *, fps: float = 20, save_frames: bool = False, loops: bool = True
    ) -> None:
        suffix = out.suffix.lower()
        if suffix in _OTHER_SUFFIXES:
            raise UsageError(
                f"{setting('out')} must end in {', '.join(_WRITERS)} or be a folder, for frames."
            )
        if suffix == ".mp4" and not importlib.util.find_spec("av"):
            raise UsageError(f"MP4 needs PyAV: {install_command('video')}. Or write .webp or .gif.")
        if suffix == ".gif" and fps > 50:  # Browsers play any faster GIF at 10.
            raise UsageError(
                f"A GIF shows 50 frames a second at most. Lower {setting('fps')}, or write .webp."
            )
        self._fps, self._loops = fps, loops
        self.file: Path | None = out if suffix in _WRITERS else None
        self.folder = out if not self.file else out.with_suffix("") if save_frames else None
        if self.file:
            refuse_existing(self.file)
        if self.folder:
            refuse_used_folder(self.folder)

    def write(
        self,
        frames: Iterable[np.ndarray],
        count: int,
        metadata: Metadata,
        *,
        pixel_art: bool = False,
    ) -> None:
        """`pixel_art` keeps the exact colours, in every format but MP4."""

        def images() -> Iterator[Image.Image]:
            shown = console.progress_bar("Writing", count, " frames", iterable=frames)
            for index, frame in enumerate(shown):
                self._check_size(frame)
                if self.folder:
                    name = f"{index:0{max(4, len(str(count - 1)))}}.png"
                    write_picture(self.folder / name, frame, {**metadata, "frame": str(index)})
                yield to_image(frame)

        if not self.file:
            for _ in images():
                pass
            return
        with new_file(self.file) as file:
            video = _Video(images(), count, self._fps, pixel_art, self._loops)
            _WRITERS[self.file.suffix.lower()](file, video)

    def _check_size(self, frame: np.ndarray) -> None:
        height, width, _ = frame.shape
        if self.file and max(width, height) > (limit := _MAX_SIDES[self.file.suffix.lower()]):
            raise UsageError(
                f"The frames would be {width:,} x {height:,} px, and a {self.file.suffix} video "
                f"allows {limit:,} a side. Lower {setting('scale')}, or give {setting('out')} a "
                "folder."
            )


def _write_gif(file: BinaryIO, video: _Video) -> None:
    """Frame by frame, because Pillow's `save_all` holds every frame of a GIF until the last."""
    for index, image in enumerate(video.frames):
        frame, options = (video.pixel_art and _exact_palette(image)) or (_quantized(image), {})
        if not index:
            # Either key makes it a GIF89a, which has timed frames.
            info = {"loop": 0} if video.loops else {"duration": 1}
            file.writelines(GifImagePlugin.getheader(frame.copy(), info=info)[0])
        # GIF counts in hundredths of a second. Rounding the ends keeps errors from adding up.
        start, end = (10 * round(100 * n / video.fps) for n in (index, index + 1))
        data = GifImagePlugin.getdata(
            frame, duration=end - start, include_color_table=True, **options
        )
        file.writelines(data)
        data.clear()  # The list belongs to a class, which only the cycle collector would free.
    file.write(b";")


def _quantized(frame: Image.Image) -> Image.Image:
    frame = on_white(frame)
    # Choosing a palette is slow, and a sample of the pixels gives as good a one.
    sample = frame.resize([min(side, 128) for side in frame.size], Image.Resampling.NEAREST)
    return frame.quantize(palette=sample.quantize())


def _exact_palette(frame: Image.Image) -> tuple[Image.Image, dict[str, Any]] | None:
    """The frame with just its own colours and its options for the encoder, if they fit a GIF."""
    pixels = np.array(frame.convert("RGBA"))
    is_opaque = pixels[..., 3] > 127
    colours, indices = np.unique(pixels.view(np.uint32)[is_opaque, 0], return_inverse=True)
    if len(colours) + frame.has_transparency_data > 256:
        return None
    indexed = np.full(is_opaque.shape, _GIF_CLEAR_INDEX, np.uint8)
    indexed[is_opaque] = indices
    image = Image.fromarray(indexed)
    image.putpalette(colours.view(np.uint8).reshape(-1, 4)[:, :3].tobytes().ljust(3 * 256, b"\0"))
    # Disposal 2 clears each frame, or it would show through the next.
    clear = {"transparency": _GIF_CLEAR_INDEX, "disposal": 2}
    return image, clear if frame.has_transparency_data else {}


class _LazyFrames(Image.Image):
    """An iterator as a multi-frame image, so that Pillow holds one frame at a time."""

    def __init__(self, frames: Iterator[Image.Image], count: int) -> None:
        super().__init__()
        self._frames, self.n_frames = frames, count

    def seek(self, frame: int) -> None:
        image = next(self._frames)
        self.im, self._mode, self._size = image.im, image.mode, image.size


def _write_webp(file: BinaryIO, video: _Video) -> None:
    first, rest = next(video.frames), _LazyFrames(video.frames, video.frame_count - 1)
    options = {"duration": 1000 / video.fps, "lossless": video.pixel_art, "quality": 90}
    first.save(
        file,
        "WEBP",
        save_all=True,
        append_images=[rest],
        method=4,
        loop=int(not video.loops),
        **options,
    )


def _write_mp4(file: BinaryIO, video: _Video) -> None:
    import av

    # H.264 in 4:2:0 is what every browser and phone plays. PyAV converts colours by BT.601, and
    # unless the stream says so, players assume BT.709 for large frames.
    options = {"crf": "18", "colorspace": "smpte170m"}
    rate = Fraction(video.fps).limit_denominator(1001)
    # By name, because PyAV prints a traceback for each write to a Python file that fails.
    container = av.open(f"file:{file.name}", "w", format="mp4")
    try:
        stream = container.add_stream("h264", rate, options)
        stream.pix_fmt = "yuv420p"
        for index, frame in enumerate(video.frames):
            even_sides = ((0, frame.height % 2), (0, frame.width % 2), (0, 0))  # 4:2:0 needs them.
            pixels = np.pad(np.asarray(on_white(frame)), even_sides, "edge")
            if not index:
                stream.height, stream.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    except BaseException:
        with suppress(av.FFmpegError, OSError):  # On a full disk, this would hide the first error.
            container.close()
        raise
    container.close()


_WRITERS: dict[str, Callable[[BinaryIO, _Video], None]] = {
    ".gif": _write_gif,
    ".webp": _write_webp,
    ".mp4": _write_mp4,
}
