"""What users can set, and what a strength means."""

import numpy as np
from pydantic import Field

from quietct.methods.method import Settings

# Past 1, strength first takes the grain out, up to this, and then overstates the noise.
GRAINLESS = 1.25


class AdaptiveSettings(Settings, frozen=True):
    neighbours: bool = Field(True, description="use the slices on either side, if they are near")
    refine: bool = Field(True, description="follow the pursuit with a Wiener filter")
    protect: bool = Field(True, description="give back specks, sharpness and low frequencies")
    curvelets: bool = Field(False, description="give back edges by curvelets too")

    @property
    def removed_share(self) -> float:
        return min(self.strength, 1)

    @property
    def grain_share(self) -> float:
        return float(np.interp(self.strength, [1, GRAINLESS], [1, 0]))

    @property
    def noise_scale(self) -> float:
        return max(self.strength / GRAINLESS, 1)
