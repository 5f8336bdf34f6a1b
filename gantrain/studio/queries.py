"""What a request may ask for, with its bounds."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Truncation = Annotated[float, Field(ge=-4, le=4)]
Index = Annotated[int, Field(ge=0, lt=10**9)]
# It becomes part of a file's name, so it can hold no separator and no dot.
SavedId = Annotated[str, Field(pattern=r"^[a-z0-9_]{1,32}-[0-9a-f]{8}$")]


class RunQuery(BaseModel, allow_inf_nan=False):
    run: str = Field(max_length=255)


class ModelQuery(RunQuery):
    checkpoint: Index
    class_index: Index | None = Field(default=None, alias="class")
    # Of the model that the page shows. A checkpoint's number can be used again.
    weights: str | None = Field(default=None, max_length=64, exclude=True)


class PhotoQuery(ModelQuery):
    name: str = Field(default="the photo", max_length=1000)


class DrawingQuery(ModelQuery):
    seed: Seed  # the first of a few
    truncation: Truncation = 1.0


class PictureQuery(ModelQuery):
    """A picture as the page's address and a star name it."""

    seed: Seed | None = None
    latent: SavedId | None = None
    truncation: Truncation = 1.0
    variation: Seed | None = None
    spread: float | None = Field(default=None, ge=0, le=1)
    edit: str | None = Field(default=None, max_length=400)
    mix: Seed | None = None
    mix_from: Index | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.seed is None) == (self.latent is None):
            raise ValueError("give either a seed or a latent")
        return self

    @property
    def is_plain_seed(self) -> bool:
        return all(part is None for part in (self.latent, self.variation, self.edit, self.mix))


class CommandQuery(PictureQuery):
    count: int | None = Field(default=None, ge=1, le=2**32)  # of seeds, for a grid


class Download(RunQuery):
    """The starred pictures that a page shows, and what to make of them."""

    stars: tuple[SavedId, ...] = Field(min_length=1)
    format: Literal["png", "jpg", "webp"] = "png"
    columns: int | None = Field(default=None, ge=1, le=500)
    padding: int | None = Field(default=None, ge=0, le=256)
    video_format: Literal["webp", "gif", "mp4"] = "webp"
    seconds: float | None = Field(default=None, ge=0.5, le=120)
    one_way: bool = False
