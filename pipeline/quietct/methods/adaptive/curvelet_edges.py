"""Curvelet edge recovery: giving back what the removed layer holds along the estimate's edges."""

import numpy as np

from quietct.dtypes import Floats
from quietct.filters import blur
from quietct.methods import curvelet

SCALES = 3
# Half of a coefficient goes back where the estimate's has this many times the noise's power.
EDGE_POWER = 4.0


def lost_edges(removed: Floats, estimate: Floats) -> Floats:
    """The removed layer's curvelets that lie where, and run as, the estimate's strong ones do.

    Each wedge of the removed layer is nearly all noise, so its local power is the noise's at that
    place, scale and direction.
    """
    lost, kept = (curvelet.analyze(layer, SCALES) for layer in (removed, estimate))
    for lost_scale, kept_scale in zip(lost, kept, strict=True):
        for lost_wedges, kept_wedges in zip(lost_scale, kept_scale, strict=True):
            for wedge, guide in zip(lost_wedges, kept_wedges, strict=True):
                power = np.abs(guide) ** 2
                wedge *= power / (power + EDGE_POWER * blur(np.abs(wedge) ** 2, 3) + 1e-20)
    lost[0][0][0][:] = 0
    return curvelet.synthesize(lost, removed.shape)
