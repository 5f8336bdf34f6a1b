"""What changes as a run goes on. Each is a function of the step, and not of the run's length."""

from collections.abc import Sequence
from typing import NamedTuple

_REFERENCE_STEP = 10


class Growth(NamedTuple):
    """Progressive growing (Karras et al., 2018): the pictures' sides double at each of `steps`."""

    steps: Sequence[int] = ()

    def halvings(self, step: int) -> int:
        return sum(step < first for first in self.steps)

    def slowdown(self, taken: int, total: int) -> float:
        """The remaining steps' mean cost, over the last one's. A level about doubles the cost."""
        later = [first for first in self.steps if taken <= first < total]
        extra = sum(2**n * (total - first) for n, first in enumerate(later))
        return 1 + extra / max(total - taken, 1)


class WeightSchedule(NamedTuple):
    """The learning rate of scale-invariant weights: those followed by a normalisation.

    Under Adam such weights grow, and their effective learning rate falls in proportion. Here
    they are held at a fixed norm, as in EDM2 (Karras et al., 2024), and the decay is explicit.
    """

    rms: float  # at which the normalised weights are held
    rate_factors: dict[str, float]  # for each network: their rate, over that of its other weights
    first_step: int  # where on the curve a run starts. Trained weights start further along.
    last_step: int  # where the decay ends, so that a long run keeps learning
    orthogonalized: Sequence[str] = ()  # the networks whose convolutions follow Muon's update

    def decay(self, step: int) -> float:
        return (_REFERENCE_STEP / min(self.first_step + step, self.last_step)) ** 0.5
