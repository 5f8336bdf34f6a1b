"""Smooth paths through latents, for videos."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gantrain.errors import UsageError, setting
from gantrain.inference.arrangement import Timing
from gantrain.inference.model import Model
from gantrain.inference.pictures import grid, scale_to
from gantrain.inference.sampler import Latent
from gantrain.inference.selection import Selection
from gantrain.inference.video import VideoWriter

_FRAMES_PER_KEYFRAME = 25
_PIXEL_ART_MP4_SIDE = 512
# Unrelated styles need √2. Opposite ones would need an unbounded gain, and flip within a frame.
_MAX_GAIN = 1.5


class Interpolation:
    """A path for each tile of a grid. The tiles divide the keyframes in order, and the maps."""

    def __init__(self, keyframes: Selection, timing: Timing, side: int = 1) -> None:
        self._timing = timing
        self._keyframes, self._model, self._side = keyframes, keyframes.model, side
        self._model.check_size(
            side**2, keyframes.request.scale, f"Lower {setting('num_image_tiles')}."
        )
        self._keys_per_tile, left_over = divmod(keyframes.per_map, side**2)
        if self._keys_per_tile < 2 or left_over:
            each = f" for each of {side**2} tiles, and as many for each" if side > 1 else ""
            raise UsageError(
                f"A video needs two or more seeds or latents{each}, not {keyframes.per_map}. "
                f"Try {setting('seeds', f'0-{4 * side**2 - 1}')}."
            )
        if len(keyframes.maps) > side**2:
            raise UsageError(
                f"Each tile keeps one map, and {setting('guides')} has {len(keyframes.maps):,}. "
                f"Give fewer, or raise {setting('num_image_tiles')}."
            )
        self._segments = self._keys_per_tile - timing.one_way
        self.frame_count = timing.frame_count(
            _FRAMES_PER_KEYFRAME * self._segments + timing.one_way
        )

    def write(
        self,
        out: Path,
        *,
        save_frames: bool = False,
        progress: Callable[[int, int], object] = lambda done, total: None,
    ) -> VideoWriter:
        """`progress` hears of each frame, and may raise to cancel."""
        request, generator, timing = self._keyframes.request, self._model.generator, self._timing
        writer = VideoWriter(out, fps=timing.fps, save_frames=save_frames, loops=not timing.one_way)
        scale, metadata = request.scale, self._keyframes.metadata
        if generator.pixel_art and out.suffix.lower() == ".mp4" and "scale" not in request.given:
            # Players smear a small video, and H.264 shares a colour between 2x2 pixels.
            sides = self._side * generator.width, self._side * generator.height
            scale = 2 * scale_to(_PIXEL_ART_MP4_SIDE // 2, *sides)
            metadata = {**metadata, "scale": str(scale)}

        def frames() -> Iterator[np.ndarray]:
            for done, frame in enumerate(self.frames(scale)):
                progress(done, self.frame_count)
                yield frame

        writer.write(frames(), self.frame_count, metadata, pixel_art=generator.pixel_art)
        return writer

    def frames(self, scale: int | None = None) -> Iterator[np.ndarray]:
        pictures = self._model.synthesize(self._latents(), scale or self._keyframes.request.scale)
        for _ in range(self.frame_count):
            yield grid([next(pictures) for _ in range(self._side**2)], self._side)

    def _latents(self) -> Iterator[Latent]:
        """Frame by frame, and within a frame tile by tile."""
        # A loop's last frame comes just before its first. One way, it is the last keyframe.
        last_key, segments, steps = None, [], self.frame_count - self._timing.one_way
        for frame in range(self.frame_count):
            key, remainder = divmod(frame * self._segments, steps)
            if key != last_key:
                last_key = key
                segments = [self._segment(tile, key) for tile in range(self._side**2)]
            yield from (segment.at(remainder / steps) for segment in segments)

    def _segment(self, tile: int, key: int) -> "SplineSegment":
        keyframes, count = self._keyframes, self._keys_per_tile
        first = tile * count + keyframes.per_map * (tile % max(1, len(keyframes.maps)))
        keys = [
            min(max(0, other), count - 1) if self._timing.one_way else other % count
            for other in range(key - 1, key + 3)
        ]
        return SplineSegment(self._model, [self._model.latent(keyframes[first + n]) for n in keys])


class SplineSegment:
    """The Catmull-Rom spline from the second of four latents to the third."""

    def __init__(self, model: Model, latents: Sequence[Latent]) -> None:
        self._guides = latents[1].guide, latents[2].guide
        self._centres = torch.stack([model.truncation_centre(each.styles) for each in latents])
        self._offsets = torch.stack([latent.styles for latent in latents]) - self._centres
        self._norms = self._offsets.flatten(1).norm(dim=1)

    def at(self, t: float) -> Latent:
        eased = t * t * (3 - 2 * t)
        weights = self._offsets.new_tensor(_catmull_rom(t))
        offset = torch.tensordot(weights, self._offsets, 1)
        # A blend of latents lies nearer the centre than they do, so pictures would fade midway.
        gain = self._norms[1].lerp(self._norms[2], eased) / (offset.norm() + 1e-12)
        centre = self._centres[1].lerp(self._centres[2], eased)
        return Latent(centre + offset * gain.clamp(max=_MAX_GAIN), _lerp(*self._guides, eased))


def _catmull_rom(t: float) -> list[float]:
    u = 1 - t
    return [
        -t * u * u / 2,
        1 + t * t * (3 * t - 5) / 2,
        1 + u * u * (3 * u - 5) / 2,
        -u * t * t / 2,
    ]


def _lerp(start: Tensor | None, end: Tensor | None, weight: float) -> Tensor | None:
    return None if start is None or end is None else start.lerp(end, weight)
