"""The script that a private Ray's workers run first. Ray runs it by importing it."""

import gc
import os

if "QUIETCT_REAL_HOME" in os.environ:
    # AWS's settings and numba's cache are there.
    os.environ["HOME"] = os.environ.pop("QUIETCT_REAL_HOME")
    # At the usual 700, a fifth of the time that imports take goes to collecting nothing.
    gc.set_threshold(50_000)
