"""The text that gives black and white for each kind of deep sample."""

from collections.abc import Mapping
from typing import Any

from gantrain.errors import format_value

AUTO = "auto"


def parse_ranges(text: str) -> dict[str, tuple[float, float]]:
    """Ranges by sample type, from "uint16=0,4095;float=-1,1". A bare LOW,HIGH has the key ""."""
    ranges = {}
    for part in [] if text == AUTO else text.split(";"):
        kind, _, bounds = part.rpartition("=")
        low, high = map(float, bounds.strip("[]() ").split(","))
        if not -1e38 < low < high < 1e38:
            raise ValueError(part)
        ranges[kind.strip()] = (low, high)
    return ranges


def format_ranges(ranges: Mapping[str, tuple[float, float]]) -> str:
    parts = (
        f"{kind}={low:.9g},{high:.9g}".removeprefix("=") for kind, (low, high) in ranges.items()
    )
    return ";".join(sorted(parts)) or AUTO


def value_range(value: Any) -> str:
    text = format_value(value).strip().lower()
    try:
        return format_ranges(parse_ranges(text))
    except ValueError:
        raise ValueError("LOW,HIGH with LOW below HIGH, such as 0,4095; or auto") from None
