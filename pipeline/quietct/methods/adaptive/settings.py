"""What users can set, and what a strength means."""

from pydantic import Field

from quietct.methods.method import Settings

# Up to this strength so much noise stays in that a finer estimate of the structure would not show.
MOST_QUICK = 1.25
# At about this strength all of the noise layer goes. Beyond, the noise is taken as stronger.
FULL = 2.5


class AdaptiveSettings(Settings, frozen=True):
    strength: float = Field(
        1.0, ge=0, le=10, description="each unit halves the noise, as four times the dose would"
    )
    neighbours: bool = Field(True, description="use the slices on either side, if they are near")
    refine: bool = Field(
        True, description=f"above strength {MOST_QUICK}, follow the pursuit with a Wiener filter"
    )
    protect: bool = Field(True, description="give back what noise cannot explain")
    curvelets: bool = Field(True, description="search for it with long, thin atoms too")

    @property
    def thorough(self) -> bool:
        return self.strength > MOST_QUICK

    @property
    def in_windows(self) -> bool:
        """Whether the structure is estimated from several slices at once."""
        return self.thorough and self.neighbours

    @property
    def noise_scale(self) -> float:
        return max(self.strength / FULL, 1)
