"""From the plain data of an architecture to its networks."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from gantrain.errors import UsageError
from gantrain.networks.backbone.features import Backbone
from gantrain.networks.base import Discriminator, Generator
from gantrain.networks.fast.discriminator import FastDiscriminator
from gantrain.networks.fast.generator import FastGenerator
from gantrain.networks.lucidrains.discriminator import LucidrainsDiscriminator
from gantrain.networks.lucidrains.generator import LucidrainsGenerator
from gantrain.networks.stylegan2.discriminator import ResidualDiscriminator
from gantrain.networks.stylegan2.generator import StyleGenerator

T = TypeVar("T")

GENERATORS: dict[str, Callable[..., Generator]] = {
    "fast": FastGenerator,
    "lucidrains": LucidrainsGenerator,
    "stylegan2": StyleGenerator,
}
DISCRIMINATORS: dict[str, Callable[..., Discriminator]] = {
    "fast": FastDiscriminator,
    "lucidrains": LucidrainsDiscriminator,
    "stylegan2": ResidualDiscriminator,
}


def build(table: Mapping[str, Callable[..., T]], description: Mapping[str, Any], **more: Any) -> T:
    """Call the row of `table` that `description["kind"]` names, with the rest as arguments."""
    arguments = dict(description)
    kind = arguments.pop("kind")
    if kind not in table:
        raise UsageError(f"This model uses {kind!r}, which needs a newer gantrain. Upgrade it.")
    return table[kind](**arguments, **more)


def build_generator(architecture: Mapping[str, Any]) -> Generator:
    return build(GENERATORS, architecture["generator"])


def build_discriminator(
    architecture: Mapping[str, Any], backbone: Backbone | None
) -> Discriminator:
    more = {"backbone": backbone} if backbone else {}
    return build(DISCRIMINATORS, architecture["discriminator"], **more)
