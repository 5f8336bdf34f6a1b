"""Mixing a generator with one that was fine-tuned from it (Pinkney and Adler, 2020)."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gantrain.errors import UsageError, setting, short_list
from gantrain.inference.blend_request import BlendRequest
from gantrain.inference.model import Model
from gantrain.inference.sampler import Sampler
from gantrain.networks.base import Generator
from gantrain.networks.transfer import Change, Weights
from gantrain.recipes.base import Recipe
from gantrain.recipes.registry import stored_recipe, stored_settings
from gantrain.runs.checkpoint import Checkpoint, Header
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runtime.seeding import seeded

_MAPS = "example_guides"
_MIN_CORRELATION = 0.03  # Unrelated networks have about 0.003. Fine-tuning lowers it slowly from 1.
_EVENTS_WITH_OTHER_WEIGHTS = ("took its first weights", "imported", "went back")


def blended(first: LoadedCheckpoint, second: LoadedCheckpoint, asked: BlendRequest) -> Model:
    """The result has the second's size, colours and classes."""
    recipe, fine_from = asked.recipe, asked.fine_from
    weight = (1.0 if fine_from else 0.5) if asked.weight is None else asked.weight
    header = second.checkpoint.header
    kind = stored_recipe(header.settings, recipe)
    method = kind(stored_settings(kind, header.settings), header.architecture)
    with seeded("unused initial weights"):
        generator = method.generator()
    theirs = _weights(second)
    try:
        ours = _fitted(first, header, method, generator)
        _require_shared_history(first, second)
        _require_shared_weights(ours, theirs)
    except _Unrelated as reason:
        raise UsageError(
            f"{first.path} and {second.path} are unrelated: {reason}.\n"
            "Only a model and its fine-tuned descendant can be blended. To make one, train with "
            f"{setting('init_from', first.path)}."
        ) from None
    if generator.example_guides is not None and _MAPS not in theirs:
        raise UsageError(
            f"A blend of guided models is calibrated on guide maps, and {second.path} holds none. "
            "Give its run's checkpoint."
        )

    fine = theirs.keys() if fine_from is None else _fine_tensors(generator, fine_from)
    mixed = {
        name: x.lerp(theirs[name], weight if name in fine else 0.0) for name, x in ours.items()
    }
    arrays = {f"generator_ema.{name}": x.numpy() for name, x in (theirs | mixed).items()}
    # Without this mark, the mean style is measured again.
    architecture = {name: x for name, x in header.architecture.items() if name != "imported"}
    saved = Checkpoint(replace(header, architecture=architecture), arrays)
    return Model(LoadedCheckpoint(saved, None, Path("blend")), recipe=recipe)


class _Unrelated(Exception):
    """Its message is the reason."""


def _weights(loaded: LoadedCheckpoint) -> Weights:
    return {name: torch.tensor(x) for name, x in loaded.checkpoint.part("generator_ema").items()}


def _fitted(first: LoadedCheckpoint, to: Header, recipe: Recipe, generator: Generator) -> Weights:
    """The first's tensors as fine-tuning fitted them to the second, less those that it added."""
    header, weights = first.checkpoint.header, _weights(first)
    old, new = (each.architecture["generator"] for each in (header, to))
    kinds = [each.get("kind", h.settings["recipe"]) for each, h in ((old, header), (new, to))]
    if kinds[0] != kinds[1]:
        raise _Unrelated(f"one is a {kinds[0]} network, and the other a {kinds[1]} one")
    known, classes = header.classes[: old.get("classes", 0)], to.classes[: generator.classes]
    class_map = [known.index(name) if name in known else None for name in classes]
    if len(known) == len(classes):
        class_map = list(range(len(classes)))
    weights.pop(_MAPS, None)
    try:
        if old != new:
            weights = recipe.adapt_weights(generator, weights, Change(old, new, class_map))
    except (LookupError, RuntimeError):
        weights = {}
    own = generator.state_dict()
    fitting = {
        name: x
        for name, x in weights.items()
        if name in own and x.shape == own[name].shape and x.is_floating_point()
    }
    if not fitting:
        raise _Unrelated("their layers have different shapes")
    return fitting


def _require_shared_history(first: LoadedCheckpoint, second: LoadedCheckpoint) -> None:
    """Runs from one seed or from the starter have like weights, so checkpoints say it better."""
    if not all(each.checkpoint.part("generator") for each in (first, second)):
        return  # An export has no history.
    one, other = first.checkpoint.header, second.checkpoint.header
    origins = [(header.settings.get("seed"), header.data_fingerprint) for header in (one, other)]
    if first.path.resolve().parent == second.path.resolve().parent or origins[0] == origins[1]:
        return
    for child, parent in ((one, other), (other, one)):
        for event in child.events:
            continues_a_copy = event["event"] == "resumed" and event["step"] == parent.step
            if continues_a_copy or event["event"] in _EVENTS_WITH_OTHER_WEIGHTS:
                return
    raise _Unrelated("they are separate runs, and neither started from the other's weights")


def _require_shared_weights(ours: Weights, theirs: Weights) -> None:
    maps = {name: x for name, x in ours.items() if x.ndim > 1 and not name.startswith("prior.")}
    pairs = [(x, theirs[name]) for name, x in maps.items() if x.max() > x.min()]
    if any(torch.equal(*pair) for pair in pairs):
        return  # Stored noise is inherited and never trained, so it outlasts any fine-tuning.
    correlations = [torch.stack(pair).flatten(1).corrcoef()[0, 1].nan_to_num() for pair in pairs]
    if (
        not pairs
        or np.average(correlations, weights=[x.numel() for x, _ in pairs]) < _MIN_CORRELATION
    ):
        raise _Unrelated("their weights have nothing in common")


def _fine_tensors(generator: Generator, fine_from: int) -> set[str]:
    sides = _map_sides(generator)
    fine = {name for name, side in sides.items() if side >= fine_from}
    if not 0 < len(fine) < len(sides):
        levels = sorted(set(sides.values()))
        raise UsageError(
            f"{setting('fine_from', fine_from)} leaves nothing for one of the models. "
            f"Choose the size of a level: {short_list(levels[1:]) or 'this network has only one'}."
        )
    return fine


def _map_sides(generator: Generator) -> dict[str, int]:
    """For each tensor, the longer side of the maps that it helps to make.

    It is read from a forward pass, so that any generator will do. A layer that makes no map
    belongs to the block around it, or else to the largest map before it.
    """
    sampler = Sampler(generator, statistics={})
    made: dict[str, int] = {}
    before: dict[str, int] = {}

    def note(name: str, output: Any) -> None:
        x = output[0] if isinstance(output, tuple) else output
        if isinstance(x, Tensor) and x.ndim == 4 and max(x.shape[2:]) > 1:
            made[name] = max(x.shape[2:])
        before[name] = max(made.values(), default=0)

    for name, module in list(sampler.generator.named_modules())[1:]:
        module.register_forward_hook(lambda _, inputs, output, name=name: note(name, output))
    sampler.generator(*sampler.inputs([0]))
    smallest, sides = min(made.values(), default=1), {}
    for name in generator.state_dict():
        owners = [name.rsplit(".", depth)[0] for depth in range(1, name.count(".") + 1)]
        side = next((seen[o] for seen in (made, before) for o in owners if o in seen), 0)
        # Rounded down to a level, as a tile's maps have a margin while they are convolved.
        sides[name] = smallest << max(0, (side // smallest).bit_length() - 1)
    return sides
