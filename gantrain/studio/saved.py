"""What the studio keeps for a run: stars, saved latents and projected photographs.

They are plain files in `studio/` among the run's samples, and share a stem:
`ID.safetensors` is a latent, `ID.png` its picture or the photograph, and `ID.json` a star.
"""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from gantrain.runtime.files import write_atomically
from gantrain.studio.files import NotFound, inside, read_inside
from gantrain.studio.queries import PictureQuery, SavedId


class Saved(BaseModel):
    """A picture that was kept, and the model that made it."""

    id: SavedId
    spec: PictureQuery
    weights: str  # the generator's hash, because a checkpoint's number can be used again
    step: int
    time: float


class SavedLatent(Saved):
    photo: str | None  # the name of the projected file
    has_png: bool


class Star(Saved):
    appearance: dict[str, bool | int]
    class_name: str | None = None
    starred: bool = True  # An unstarred picture keeps its files, so that nothing is lost by a slip.


class SavedFiles:
    def __init__(self, run: str, samples: Path) -> None:
        self._run, self._samples, self.folder = run, samples, samples / "studio"

    def latent_path(self, stem: str) -> Path:
        return self._path(f"{stem}.safetensors")

    def write_latent(self, stem: str, content: bytes) -> None:
        write_atomically(self.latent_path(stem), content)

    def latents(self) -> list[SavedLatent]:
        """Those that are no star's, the newest first. A corrupt one is left out."""
        latents = []
        for path in self.folder.glob("*.safetensors"):
            with suppress(KeyError, NotFound, OSError, SafetensorError, ValueError):
                if not path.with_suffix(".json").exists():
                    latents.append(self._describe_latent(self.latent_path(path.stem)))
        return sorted(latents, key=lambda latent: -latent.time)

    def _describe_latent(self, path: Path) -> SavedLatent:
        with safe_open(path, "np") as opened:
            metadata = opened.metadata() or {}
        number = int(Path(metadata["checkpoint"]).stem.removeprefix("model_"))
        return SavedLatent(
            id=path.stem,
            spec=PictureQuery(run=self._run, checkpoint=number, latent=path.stem),
            weights=metadata["weights"],
            step=metadata["step"],
            time=path.stat().st_mtime,
            photo=metadata.get("picture"),
            has_png=path.with_suffix(".png").exists(),
        )

    def picture(self, stem: str) -> bytes:
        return read_inside(self._samples, self.folder / f"{stem}.png")

    def write_picture(self, stem: str, content: bytes) -> None:
        write_atomically(self._path(f"{stem}.png"), content)

    def stars(self) -> list[Star]:
        """In the order in which they were starred. A corrupt one is left out."""
        stars = []
        for path in self.folder.glob("*.json"):
            with suppress(NotFound):
                stars.append(self.star(path.stem))
        return sorted((star for star in stars if star.starred), key=lambda star: star.time)

    def star(self, stem: str) -> Star:
        path = self.folder / f"{stem}.json"
        try:
            star = Star.model_validate_json(read_inside(self._samples, path))
        except ValidationError:
            raise NotFound(f"{path} is damaged. Star the picture again.") from None
        if star.spec.seed is not None and "truncation" not in star.spec.model_fields_set:
            star.spec = star.spec.model_copy(update={"truncation": 0.75})  # The default of its day.
        star.spec = star.spec.model_copy(update={"run": self._run})  # It may have been renamed.
        return star

    def write_star(self, star: Star) -> None:
        text = star.model_dump_json(by_alias=True, exclude_none=True, indent=2)
        write_atomically(self._path(f"{star.id}.json"), text.encode())

    def _path(self, name: str) -> Path:
        return inside(self._samples, self.folder / name)
