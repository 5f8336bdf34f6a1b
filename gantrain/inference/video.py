"""Writing frames as GIF, WebP, MP4 or numbered PNGs, each as it comes.

Pillow's own writers of animations hold every frame until the last. So it encodes single frames
here, and the few bytes that join them are ours.
"""

import importlib.util
import io
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from gantrain.errors import UsageError, install_command
from gantrain.inference.outputs import Notes, new_file, refuse_taken, write_picture
from gantrain.inference.pictures import as_image
from gantrain.runtime import console

Frames = Iterator[Image.Image]

_OTHER_SUFFIXES = (".png", ".apng", ".jpg", ".jpeg", ".avif", ".avi", ".mkv", ".mov", ".webm")


class VideoWriter:
    """Where frames go. All that can be refused is refused before the first is drawn."""

    def __init__(self, out: Path, *, fps: float, save_frames: bool) -> None:
        suffix = out.suffix.lower()
        if suffix in _OTHER_SUFFIXES:
            raise UsageError(f"--out must end in {', '.join(_WRITERS)} or be a folder, for frames.")
        if suffix == ".mp4" and not importlib.util.find_spec("av"):
            raise UsageError(f"MP4 needs PyAV: {install_command('video')}. Or write .webp or .gif.")
        if suffix == ".gif" and fps > 50:  # Browsers play any faster GIF at 10.
            raise UsageError("A GIF shows 50 frames a second at most. Lower --fps, or write .webp.")
        self._fps = fps
        self.file: Path | None = out if suffix in _WRITERS else None
        self.folder = out if not self.file else out.with_suffix("") if save_frames else None
        if self.file:
            refuse_taken(self.file)
        if self.folder and not (self.folder.is_dir() and not any(self.folder.iterdir())):
            refuse_taken(self.folder)

    def write(self, frames: Iterable[np.ndarray], count: int, notes: Notes) -> None:
        def images() -> Frames:
            shown = console.progress_bar("Filming", count, " frames", iterable=frames)
            for index, frame in enumerate(shown):
                if self.folder:
                    name = f"{index:0{max(4, len(str(count - 1)))}}.png"
                    write_picture(self.folder / name, frame, {**notes, "frame": str(index)})
                yield as_image(frame)

        if not self.file:
            for _ in images():
                pass
            return
        with new_file(self.file) as file:
            _WRITERS[self.file.suffix.lower()](file, images(), self._fps)


def _durations(fps: float, ticks_per_second: int) -> Iterator[int]:
    """Whole ticks for each frame, rounded so that the errors don't add up."""
    starts = (round(index * ticks_per_second / fps) for index in itertools.count())
    return (end - start for start, end in itertools.pairwise(starts))


def _on_white(frame: Image.Image) -> Image.Image:
    white = Image.new("RGBA", frame.size, "white")
    return Image.alpha_composite(white, frame.convert("RGBA")).convert("RGB")


def _gif(file: BinaryIO, frames: Frames, fps: float) -> None:
    for frame, hundredths in zip(frames, _durations(fps, 100), strict=False):
        frame = _on_white(frame)
        # Choosing colours is slow, and a sample of the pixels gives as good a choice.
        sample = frame.resize([min(side, 128) for side in frame.size], Image.Resampling.NEAREST)
        frame = frame.quantize(palette=sample.quantize())
        if not file.tell():
            file.writelines(GifImagePlugin.getheader(frame.copy(), info={"loop": 0})[0])
        pieces = GifImagePlugin.getdata(frame, duration=10 * hundredths, include_color_table=True)
        file.writelines(pieces)
        pieces.clear()  # The list belongs to a class, which only the cycle collector would free.
    file.write(b";")


def _webp(file: BinaryIO, frames: Frames, fps: float) -> None:
    """As the WebP Container Specification lays it out: VP8X, ANIM, and an ANMF for each frame."""
    for frame, milliseconds in zip(frames, _durations(fps, 1000), strict=False):
        size = _in_3_bytes(frame.width - 1, frame.height - 1)
        if not file.tell():
            is_animated, has_alpha = 0x02, 0x10 * frame.has_transparency_data
            file.write(b"RIFF\0\0\0\0WEBP")
            file.write(_chunk(b"VP8X", struct.pack("<I", is_animated | has_alpha) + size))
            file.write(_chunk(b"ANIM", bytes(6)))  # A clear ground, and no end to the loop.
        still = io.BytesIO()
        frame.save(still, "WEBP", quality=90)
        chunks = still.getvalue()[12:]
        if chunks.startswith(b"VP8X"):  # A still's own header has no place in a frame.
            chunks = chunks[18:]
        replaces_the_last = b"\x02"
        head = _in_3_bytes(0, 0) + size + _in_3_bytes(milliseconds) + replaces_the_last
        file.write(_chunk(b"ANMF", head + chunks))
        if file.tell() >= 2**32:
            raise UsageError("A WebP file holds 4 GB at most. Write an .mp4, or fewer frames.")
    length = file.tell() - 8
    file.seek(4)
    file.write(struct.pack("<I", length))


def _in_3_bytes(*numbers: int) -> bytes:
    return b"".join(number.to_bytes(3, "little") for number in numbers)


def _chunk(kind: bytes, content: bytes) -> bytes:
    return kind + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)


def _mp4(file: BinaryIO, frames: Frames, fps: float) -> None:
    import av

    # H.264 in 4:2:0 is what every browser and phone plays. PyAV converts colours by BT.601, and
    # unless the stream says so, players take large frames for BT.709.
    options = {"crf": "18", "colorspace": "smpte170m"}
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", Fraction(fps).limit_denominator(1001), options)
        stream.pix_fmt = "yuv420p"
        for index, frame in enumerate(frames):
            if not index:
                stream.width, stream.height = frame.size
            container.mux(stream.encode(av.VideoFrame.from_image(_on_white(frame))))
        container.mux(stream.encode())


_WRITERS: dict[str, Callable[[BinaryIO, Frames, float], None]] = {
    ".gif": _gif,
    ".webp": _webp,
    ".mp4": _mp4,
}
