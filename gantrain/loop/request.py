"""What a command line or a call of `gantrain.train` asks for."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from gantrain.config import file
from gantrain.config.flags import ONCE, Flag, flags_of, normalized, parse_values
from gantrain.config.invocation import Invocation
from gantrain.config.method import SMALLEST_MICRO_BATCH
from gantrain.config.settings import Settings
from gantrain.errors import UsageError, command, setting
from gantrain.loop.callbacks.base import Callback
from gantrain.recipes.registry import RecipeChoice, training_flags
from gantrain.runtime import console


@dataclass(frozen=True)
class TrainRequest:
    """It is validated, but not yet `Settings`: those also depend on what the run has stored."""

    given: Mapping[str, Any]  # what the user chose, by field name
    is_python: bool = False
    callbacks: tuple[Callback, ...] = ()

    @classmethod
    def parse(cls, **keywords: Any) -> Self:
        """From Python's keywords, where None means "not given"."""
        flags, configured = flags_and_config(keywords, training_flags)
        return cls(configured | parse_values(flags, keywords, skip_none=True), is_python=True)

    @property
    def invocation(self) -> Invocation:
        return Invocation.of(self.given)

    @property
    def once(self) -> dict[str, Any]:
        """The flags that change the course of a run which has begun."""
        values = {name: self.given.get(name) for name in ("new", "load_from", "disc_load_from")}
        return {name: v for name, v in values.items() if v is not None and v is not False}

    def with_defaults(self, **defaults: Any) -> Self:
        return replace(self, given={**defaults, **self.given})

    def only(self, *names: str) -> Self:
        return replace(self, given={n: value for n, value in self.given.items() if n in names})

    def how_to_resume(self, **changes: Any) -> str:
        """The same command or call, without the flags that apply only once."""
        dropped = [*Settings.names_of_kind(ONCE), "config"]
        kept = {name: value for name, value in self.given.items() if name not in dropped}
        return command("train", **kept | changes, callbacks=... if self.callbacks else None)

    def in_our_terms(self) -> Self:
        """With stylegan2_pytorch's --fp16, and its batches of one image, translated."""
        given, invocation = dict(self.given), self.invocation
        if invocation.fp16:
            if invocation.precision not in ("auto", "fp16"):
                precision = setting("precision", invocation.precision)
                raise UsageError(f"{setting('fp16')} contradicts {precision}. Drop one.")
            given["precision"] = "fp16"
        if given.get("batch_size") == 1:
            images = given.get("gradient_accumulate_every", 1)
            if images == 1:
                raise UsageError(
                    f"{setting('batch_size')} must be 2 or more: one image has no batch statistics."
                )
            candidates = range(SMALLEST_MICRO_BATCH, math.isqrt(images) + 1)
            size = next((size for size in candidates if images % size == 0), images)
            console.info(f"Batch statistics need 2 or more images, so a batch now has {size}.")
            given |= {"batch_size": size, "gradient_accumulate_every": images // size}
        return replace(self, given=given)


def flags_and_config(
    values: Mapping[str, Any], flags_for: Callable[[RecipeChoice | None], Mapping[str, Flag]]
) -> tuple[Mapping[str, Flag], dict[str, Any]]:
    """The flags that exist for the recipe in `values` or their config file, and that file's values.

    Those two are read before the others, because a recipe brings flags of its own.
    """
    recipe, path = _one("recipe", values.items()), _one("config", values.items())
    if path is None:
        return flags_for(recipe), {}
    with file.blaming(path):
        pairs = file.read_pairs(path)
        if ":" in (named := _one("recipe", pairs) or ""):
            raise UsageError(
                f"a config file cannot import code, as its recipe {named!r} would.\n"
                f"Remove it there, and pass {setting('recipe', 'module:Class')} yourself."
            )
    flags = flags_for(recipe or named or None)
    with file.blaming(path):
        return flags, file.parse_pairs(flags, pairs)


def _one(name: str, pairs: Iterable[tuple[str, Any]]) -> Any:
    found = {typed: value for typed, value in pairs if normalized(typed) == name}
    return parse_values(flags_of(Settings), found, skip_none=True).get(name)
