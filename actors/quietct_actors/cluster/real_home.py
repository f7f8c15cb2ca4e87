"""A private Ray's workers run this first, to get back the HOME with AWS's settings and caches."""

import os

if "QUIETCT_REAL_HOME" in os.environ:
    os.environ["HOME"] = os.environ.pop("QUIETCT_REAL_HOME")
