"""Starred pictures, and what can be made of them.

They are grouped by checkpoint, because a video can only move through one generator's latents.
"""

import importlib.util
import io
import json
import tempfile
import time
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gantrain.errors import UsageError
from gantrain.inference.interpolate import Interpolation
from gantrain.inference.pictures import png
from gantrain.inference.request import PictureRequest
from gantrain.inference.selection import Selection
from gantrain.inference.sheets import sprite_sheet
from gantrain.inference.video import VideoWriter
from gantrain.runs import checkpoint
from gantrain.studio.explorer import Explorer, appearance
from gantrain.studio.jobs import File, Job
from gantrain.studio.queries import GroupQuery, PictureQuery, VideoQuery
from gantrain.studio.runs import NotFound
from gantrain.studio.saved import Star

_FPS = 20
_MAX_PICTURES = 500
_MAX_KEYFRAMES = 100


class Collection:
    def __init__(self, explorer: Explorer) -> None:
        self._explorer = explorer

    def add(self, query: PictureQuery) -> Star:
        """Keeps the picture itself too, as its checkpoint may be pruned."""
        explorer = self._explorer
        model, saved = explorer.model(query), explorer.saved(query.run)
        star = Star(
            id=explorer.save_latent(query),
            spec=query,
            weights=model.metadata["weights"],
            step=model.header.step,
            appearance=appearance(model),
            time=time.time(),
        )
        saved.write_picture(star.id, explorer.picture(query).content)
        saved.write_star(star)
        return star

    def set_starred(self, run: str, star_id: str, starred: bool) -> None:
        saved = self._explorer.saved(run)
        saved.write_star(saved.star(star_id).model_copy(update={"starred": starred}))

    def listing(self, run: str | None) -> dict[str, Any]:
        names = self._explorer.runs.locations() if run is None else [run]
        groups = [stars for name in names for stars in self._groups(name).values()]
        groups.sort(key=lambda stars: -stars[-1].time)
        formats = ["mp4"] * bool(importlib.util.find_spec("av")) + ["webp", "gif"]
        return {"groups": list(map(self._describe, groups)), "video_formats": formats}

    def pngs(self, query: GroupQuery) -> File:
        saved, stars = self._explorer.saved(query.run), self._stars(query, _MAX_PICTURES)
        return _zip("starred.zip", (File(f"{s.id}.png", saved.picture(s.id)) for s in stars))

    def sheet(self, query: GroupQuery) -> File:
        pixels, atlas = sprite_sheet(self._select(self._stars(query, _MAX_PICTURES)), "sprites.png")
        atlas_file = File("sprites.json", json.dumps(atlas, indent=2).encode())
        return _zip("sprites.zip", [File("sprites.png", png(pixels)), atlas_file])

    def video(self, query: VideoQuery, job: Job) -> None:
        keyframes = self._select(self._stars(query, _MAX_KEYFRAMES))
        loop, model = Interpolation(keyframes), keyframes.model

        def frames() -> Iterator[np.ndarray]:
            for index, frame in enumerate(loop.frames()):
                job.report(done=index, total=loop.frame_count)
                yield frame

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"loop.{query.format}")
            writer = VideoWriter(path, fps=_FPS)
            writer.write(frames(), loop.frame_count, {}, pixel_art=model.generator.pixel_art)
            job.file = File(path.name, path.read_bytes())

    def _groups(self, run: str) -> dict[str, list[Star]]:
        groups = defaultdict(list)
        for star in self._explorer.saved(run).stars():
            star.spec.run = run  # The run may have been renamed.
            groups[_group_id(star)].append(star)
        return groups

    def _stars(self, query: GroupQuery, limit: int) -> list[Star]:
        if not (stars := self._groups(query.run).get(query.group)):
            raise NotFound("These pictures are no longer starred. Reload the page.")
        if len(stars) > limit:
            raise UsageError(
                f"This download takes {limit} pictures at most. Use the command under them, "
                f"or the files in {self._explorer.saved(query.run).folder}."
            )
        return stars

    def _select(self, stars: list[Star]) -> Selection:
        model, first = self._explorer.model(stars[0].spec), stars[0].spec
        if model.metadata["weights"] != stars[0].weights:
            raise UsageError(
                f"Checkpoint {first.checkpoint} has been replaced since these pictures were "
                "starred. They can still be downloaded as PNGs."
            )
        return Selection(model, self._request(stars, model.header))

    def _request(self, stars: list[Star], header: checkpoint.Header) -> PictureRequest:
        """By their seeds if nothing else sets them apart, and otherwise by their latent files."""
        settings = {(star.spec.class_index, star.spec.truncation) for star in stars}
        if len(settings) == 1 and all(star.spec.is_plain_seed for star in stars):
            requests = [self._explorer.request(star.spec, header) for star in stars]
            return replace(requests[0], seeds=tuple(request.seeds[0] for request in requests))
        saved = self._explorer.saved(stars[0].spec.run)
        return PictureRequest.parse(latents=[saved.latent_path(star.id) for star in stars])

    def _describe(self, stars: list[Star]) -> dict[str, Any]:
        first, header = stars[0], self._header(stars[0])
        return first.appearance | {
            "id": _group_id(first),
            "run": first.spec.run,
            "checkpoint": first.spec.checkpoint,
            "step": first.step,
            "has_checkpoint": header is not None,
            "commands": self._commands(stars, header) if header else {},
            "stars": [
                {"id": star.id, "spec": star.spec.model_dump(by_alias=True, exclude_none=True)}
                for star in stars
            ],
        }

    def _header(self, star: Star) -> checkpoint.Header | None:
        """Of the star's checkpoint, if that is still there."""
        path = self._explorer.runs.folder(star.spec.run).checkpoints.path(star.spec.checkpoint)
        with suppress(UsageError):
            header = checkpoint.read_header(path)
            return header if header.step == star.step else None
        return None

    def _commands(self, stars: list[Star], header: checkpoint.Header) -> dict[str, str]:
        first, source = stars[0].spec, self._request(stars, header).flags

        def command(verb: str, **flags: Any) -> str:
            return self._explorer.command_on(first, header, verb, **source, **flags)

        commands = {
            "PNGs": command("generate"),
            "Sprite sheet": command("generate", sheet=True, out="sprites.png"),
        }
        return commands | ({"Video": command("interpolate", out="loop.webp")} if stars[1:] else {})


def _group_id(star: Star) -> str:
    return f"{star.spec.checkpoint}-{star.weights}"


def _zip(name: str, files: Iterable[File]) -> File:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in files:
            archive.writestr(*file)
    return File(name, content.getvalue())
