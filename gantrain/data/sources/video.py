"""The frames of a video. They are counted from its start, since seeking is not exact."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gantrain.data.sources.base import CorruptItem, Entry, Payload, Source, check_count
from gantrain.data.sources.frames import shown
from gantrain.errors import UsageError

SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv", ".3gp"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".mxf"),
}
DEFAULT_MAX_FRAMES = 4000
MAX_FRAME_MEGAPIXELS = 36  # 8K
_PICTURE_BRANDS = (b"avi", b"hei", b"hev", b"mif", b"msf")  # AVIF and HEIF share MP4's container.
# Playlists are left out, as they would make FFmpeg open other files and URLs.
_DEMUXERS = "mov,matroska,avi,asf,flv,ogg,mpeg,mpegvideo,mpegts,mxf"
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own drop a WebM's alpha.


def is_video(path: Path, start: bytes) -> bool:
    if start[4:8] == b"ftyp":
        return not start[8:].startswith(_PICTURE_BRANDS)
    is_matroska_or_avi = start.startswith(b"\x1aE\xdf\xa3") or start[8:12] == b"AVI "
    return is_matroska_or_avi or path.suffix.lower() in SUFFIXES


class Video(Source):
    is_slow_to_list = True
    is_sequential = True

    def __init__(self, path: Path, fps: float | None) -> None:
        self.path, self._fps = path, fps
        self._frames: Any = None  # a generator, which holds the open file
        self._next_frame = 0

    @property
    def stamp(self) -> str:
        return f"{super().stamp}/{self._fps}"

    def describe(self, name: str) -> str:
        return f"{self.path}, frame {name}"

    def entries(self, problems: list[str]) -> Iterator[Entry]:
        import av

        times = []
        with self._open() as stream:
            check_count(stream.frames, self.path)
            try:
                for packet in stream.container.demux(stream):
                    if packet.size and not packet.is_discard:
                        times.append(packet.pts)
                        check_count(len(times), self.path)
            except av.FFmpegError as error:
                problems.append(
                    f"{self.path}: damaged after frame {len(times):,} ({error.strerror})"
                )
            else:
                if len(times) < 0.9 * stream.frames:
                    problems.append(
                        f"{self.path}: cut short, at frame {len(times):,} of {stream.frames:,}"
                    )
            rate = float(stream.average_rate or stream.guessed_rate or 25)
            if None in times:
                starts = np.arange(len(times), dtype=float)
            else:
                starts = np.sort(times) * float(stream.time_base) * rate
        step = rate / self._fps if self._fps else len(times) / DEFAULT_MAX_FRAMES
        frames = _spaced(starts, step) if times and (self._fps or step > 1) else range(len(times))
        stamp = super().stamp  # A frame stays cached when --video-fps changes.
        return (Entry(str(frame), stamp, offset=frame) for frame in frames)

    def load(self, entry: Entry) -> Payload:
        if self._frames is None or entry.offset < self._next_frame:
            self.close()
            self._frames = self._decode()
        for _ in range(self._next_frame, entry.offset + 1):
            frame, pixel_aspect = next(self._frames, (None, 1))
        self._next_frame = entry.offset + 1
        if frame is None:
            raise CorruptItem("damaged")
        width = round(frame.width * pixel_aspect)
        if (problem := _size_problem(width, frame.height)) is not None:
            raise CorruptItem(problem)
        return shown(frame, width)

    def close(self) -> None:
        if self._frames:
            self._frames.close()
        self._frames, self._next_frame = None, 0

    def _decode(self) -> Iterator[tuple[Any, float]]:
        """Each frame, or None for a corrupt one, and the shape of its pixels."""
        import av

        with self._open() as stream:
            decoder = stream.codec_context
            has_alpha = {k.lower(): v for k, v in stream.metadata.items()}.get("alpha_mode") == "1"
            if has_alpha and decoder.name in _ALPHA_DECODERS:
                decoder = av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
            decoder.thread_type = "AUTO"
            pixel_aspect = float(stream.sample_aspect_ratio or 1)
            try:
                for packet in stream.container.demux(stream):
                    try:
                        frames = decoder.decode(packet)
                    except av.FFmpegError:
                        frames = [None]
                    yield from ((frame, pixel_aspect) for frame in frames)
            except av.FFmpegError:
                return  # The listing has reported it.

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import av

        options = {"format_whitelist": _DEMUXERS, "max_pixels": str(MAX_FRAME_MEGAPIXELS * 10**6)}
        try:
            container = av.open(f"file:{self.path}", options=options, metadata_errors="ignore")
        except av.FFmpegError as error:
            raise UsageError(
                f"{self.path} is damaged, or not a video ({error.strerror}). "
                "Copy or download it again."
            ) from None
        with container:
            stream: Any = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise UsageError(f"{self.path} has no video stream that can be decoded.")
            if problem := _size_problem(stream.width, stream.height):
                raise UsageError(f"{self.path}: {problem}. Convert it to a smaller size.")
            yield stream


def _spaced(starts: np.ndarray, step: float) -> list[int]:
    """The frames that are on screen every `step`. Times are in frames of the average rate."""
    starts, numbers = starts - starts[0], np.arange(len(starts))
    if np.abs(starts - numbers).max() < max(step, 1) / 2:  # steady, but for rounding and jitter
        step = max(step, 1)
        return [int(tick * step) for tick in range(math.ceil(len(starts) / step - 1e-9) or 1)]
    edges = np.append(starts, 2 * starts[-1] - starts[-2])
    return np.flatnonzero(np.diff(np.ceil(edges / step - 1e-6))).tolist() or [0]


def _size_problem(width: int, height: int) -> str | None:
    if 0 < width * height <= MAX_FRAME_MEGAPIXELS * 1e6:
        return None
    return f"its frames are unreadable, or past the limit of {MAX_FRAME_MEGAPIXELS} megapixels"
