"""The script that a private Ray's workers run first. Ray runs it by importing it."""

import os

if "QUIETCT_REAL_HOME" in os.environ:
    # AWS's settings and numba's cache are there.
    os.environ["HOME"] = os.environ.pop("QUIETCT_REAL_HOME")
