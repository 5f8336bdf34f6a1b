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
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from gantrain.errors import UsageError
from gantrain.inference import stills
from gantrain.inference.arrangement import Timing
from gantrain.inference.interpolate import Interpolation
from gantrain.inference.pictures import png, scale_to, to_array
from gantrain.inference.request import PictureRequest
from gantrain.inference.selection import Selection
from gantrain.inference.sheets import sprite_sheet
from gantrain.runs import checkpoint
from gantrain.studio.explorer import Explorer, appearance, file_stem
from gantrain.studio.files import modified
from gantrain.studio.jobs import File, Job
from gantrain.studio.queries import Download, ModelQuery, PictureQuery
from gantrain.studio.saved import Saved, SavedLatent, Star

_MAX_PICTURES = 500
_MAX_KEYFRAMES = 100
_PIXEL_ART_VIDEO_SIDE = 256  # Players smooth a video that they have to enlarge.


class Collection:
    def __init__(self, explorer: Explorer) -> None:
        self._explorer = explorer

    def add(self, query: PictureQuery) -> Star:
        """Keeps the picture itself too, as its checkpoint may be pruned."""
        explorer = self._explorer
        model = explorer.model(query)
        star = Star(
            id=explorer.save(query, "star"),
            spec=query,
            weights=model.metadata["weights"],
            step=model.header.step,
            appearance=appearance(model),
            class_name=explorer.class_of(query),
            time=time.time(),
        )
        explorer.saved(query.run).write_star(star)
        return star

    def set_starred(self, run: str, star_id: str, starred: bool) -> None:
        saved = self._explorer.saved(run)
        saved.write_star(saved.star(star_id).model_copy(update={"starred": starred}))

    def stars_of(self, query: ModelQuery) -> list[dict[str, Any]]:
        model = query.run, query.checkpoint, self._explorer.weights(query)
        stars = self._explorer.saved(query.run).stars()
        return [_for_page(star, "id", "spec") for star in stars if _model_of(star) == model]

    def listing(self) -> dict[str, Any]:
        """The stars by checkpoint, and the other saved latents. The newest come first."""
        groups, latents = defaultdict(list), []
        for saved in map(self._explorer.saved, self._explorer.runs.locations_with_saved()):
            latents += saved.latents()
            for star in saved.stars():
                groups[_model_of(star)].append(star)
        return {
            "groups": [self._group(s) for s in sorted(groups.values(), key=lambda s: -s[-1].time)],
            "latents": [self._latent(each) for each in sorted(latents, key=lambda s: -s.time)],
        }

    def pictures(self, query: Download) -> File:
        saved = self._explorer.saved(query.run)

        def file(star: Star) -> File:
            content = saved.picture(star.id)
            if query.format != "png":
                image, pixel_art = Image.open(io.BytesIO(content)), star.appearance["pixel_art"]
                pixels, metadata = to_array(image), getattr(image, "text", {})
                content = stills.encode(pixels, query.format, metadata, pixel_art=bool(pixel_art))
            return File(f"{file_stem(star.id, star.class_name)}.{query.format}", content)

        return _zip("starred.zip", map(file, self._stars(query, _MAX_PICTURES)))

    def sheet(self, query: Download) -> File:
        selection = self._select(self._stars(query, _MAX_PICTURES))
        pixels, atlas = sprite_sheet(selection, columns=query.columns, padding=query.padding or 0)
        atlas_file = File("sprites.json", json.dumps(atlas, indent=2).encode())
        return _zip("sprites.zip", [File("sprites.png", png(pixels)), atlas_file])

    def video(self, query: Download, job: Job) -> None:
        stars = self._stars(query, _MAX_KEYFRAMES)
        keyframes = self._select(stars, _video_scale(query, stars[0]))
        video = Interpolation(keyframes, Timing(seconds=query.seconds, one_way=query.one_way))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, _video_name(query))
            video.write(path, progress=lambda done, total: job.report(done=done, total=total))
            job.file = File(path.name, path.read_bytes())

    def commands(self, query: Download) -> dict[str, str]:
        """For each kind of download. There are none without the checkpoint."""
        stars = self._stars(query, len(query.stars))
        if not (header := self._header(stars[0])):
            return {}
        request = self._request(stars, header)

        def command(verb: str, scale: int = 1, **flags: Any) -> str:
            flags = replace(request, scale=scale).flags | {k: x for k, x in flags.items() if x}
            return self._explorer.command_on(stars[0].spec, header, verb, **flags)

        layout = query.model_dump(include={"columns", "padding"})
        commands = {
            "pictures": command("generate", format=query.format != "png" and query.format),
            "sheet": command("generate", sheet=True, **layout, out="sprites.png"),
        }
        if len(stars) > 1:
            timing, scale = (
                query.model_dump(include={"seconds", "one_way"}),
                _video_scale(query, stars[0]),
            )
            commands["video"] = command("interpolate", scale, **timing, out=_video_name(query))
        return commands

    def _stars(self, query: Download, limit: int) -> list[Star]:
        saved = self._explorer.saved(query.run)
        if len(query.stars) > limit:
            raise UsageError(
                f"This download takes {limit} pictures at most. Use the command under them, "
                f"or the files in {saved.folder}."
            )
        stars = list(map(saved.star, query.stars))
        if len(set(map(_model_of, stars))) > 1:
            raise UsageError("These pictures are of different checkpoints. Reload the page.")
        return stars

    def _select(self, stars: list[Star], scale: int = 1) -> Selection:
        model, first = self._explorer.model(stars[0].spec), stars[0].spec
        if model.metadata["weights"] != stars[0].weights:
            raise UsageError(
                f"Checkpoint {first.checkpoint} has been replaced since these pictures were "
                "starred. They can still be downloaded as PNGs."
            )
        return Selection(model, replace(self._request(stars, model.header), scale=scale))

    def _request(self, stars: list[Star], header: checkpoint.Header) -> PictureRequest:
        """By their seeds if nothing else sets them apart, and otherwise by their latent files."""
        settings = {(star.spec.class_index, star.spec.truncation) for star in stars}
        if len(settings) == 1 and all(star.spec.is_plain_seed for star in stars):
            requests = [self._explorer.request(star.spec, header) for star in stars]
            return replace(requests[0], seeds=tuple(request.seeds[0] for request in requests))
        saved = self._explorer.saved(stars[0].spec.run)
        return PictureRequest.parse(latents=[saved.latent_path(star.id) for star in stars])

    def _group(self, stars: list[Star]) -> dict[str, Any]:
        first = stars[0]
        others, mp4 = ["webp", "gif"], ["mp4"] * bool(importlib.util.find_spec("av"))
        return first.appearance | {
            "video_formats": others + mp4 if first.appearance["pixel_art"] else mp4 + others,
            "run": first.spec.run,
            "checkpoint": first.spec.checkpoint,
            "step": first.step,
            "has_checkpoint": self._header(first) is not None,
            "stars": [_for_page(star, "id", "spec", "class_name") for star in stars],
        }

    def _latent(self, latent: SavedLatent) -> dict[str, Any]:
        header = self._header(latent)
        return _for_page(latent, "id", "spec", "photo", "has_png") | {
            "has_checkpoint": header is not None,
            "pixel_art": bool(header and header.settings.get("pixel_art")),
        }

    def _header(self, saved: Saved) -> checkpoint.Header | None:
        """Of the checkpoint that made this picture, if that is still there."""
        explorer, spec = self._explorer, saved.spec
        with suppress(UsageError):
            path = explorer.runs.folder(spec.run).checkpoints.path(spec.checkpoint)
            header = checkpoint.read_header(path)
            # Hashing is slow, and only a file that is newer than the picture can be another one.
            is_older = modified(path) / 1e9 < saved.time
            if header.step == saved.step and (is_older or explorer.weights(spec) == saved.weights):
                return header
        return None


def _model_of(star: Star) -> tuple[str, int, str]:
    return star.spec.run, star.spec.checkpoint, star.weights


def _video_name(query: Download) -> str:
    return f"{'morph' if query.one_way else 'loop'}.{query.video_format}"


def _video_scale(query: Download, star: Star) -> int:
    """An MP4 of pixel art is enlarged in any case."""
    if not star.appearance["pixel_art"] or query.video_format == "mp4":
        return 1
    return scale_to(_PIXEL_ART_VIDEO_SIDE, star.appearance["width"], star.appearance["height"])


def _for_page(saved: Saved, *fields: str) -> dict[str, Any]:
    return saved.model_dump(include=set(fields), by_alias=True, exclude_none=True)


def _zip(name: str, files: Iterable[File]) -> File:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in files:
            archive.writestr(*file)
    return File(name, content.getvalue())
