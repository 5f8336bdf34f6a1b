"""The `fast` recipe with another loss, and a penalty with a flag of its own.

In this folder: gantrain --recipe loss:LeastSquares --data ./images --smoothness 0.1
"""

from dataclasses import dataclass

import gantrain
from gantrain.recipes import Fast


class LeastSquares(Fast):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Fast.Settings):
        smoothness: float = gantrain.flag(0.01, help="The weight of the total variation penalty.")

    def loss(self):
        return gantrain.Loss(
            discriminator=lambda real, fake: (real - 1) ** 2 + (fake + 1) ** 2,
            generator=lambda real, fake: (fake - 1) ** 2,
        )

    def penalties(self):
        def total_variation(real, fake):
            steps = fake.images.diff(dim=2).abs().mean() + fake.images.diff(dim=3).abs().mean()
            return self.settings.smoothness * steps

        own = {"total_variation": gantrain.Penalty("generator", total_variation)}
        return super().penalties() | own
