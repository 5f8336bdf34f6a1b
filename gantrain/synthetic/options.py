"""The flags of `gantrain dataset`, which are also the keywords of `gantrain.dataset`."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from gantrain.config.flags import flag
from gantrain.config.location import RunLocation, folder_path
from gantrain.evaluation.options import EvaluatorOptions


@dataclass(frozen=True, kw_only=True)
class DatasetOptions(EvaluatorOptions, RunLocation):
    out: str = flag("dataset", folder_path, "A new folder, or one to go on filling.")
    per_class: Annotated[int, Field(ge=1, le=1_000_000)] = flag(
        1000,
        help="Pictures in each class; or in all, for a run without classes.",
        instead_of=("num_images", "count"),
    )
    top_up: bool = flag(False, help="Write the real pictures too, and count them.")
    trunc_psi: float = flag(1.0, help="Below 1, pictures are more typical and less varied.")
    unfiltered: bool = flag(False, help="Keep copies, duplicates and pictures unlike their class.")
