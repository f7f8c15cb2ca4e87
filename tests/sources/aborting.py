"""A decoder that dies as GDCM can. It stands alone so that a child imports it quickly."""

import os


def abort(*_):
    os.abort()
