"""A plugin with which pydicom encodes JPEG-LS for the tests. Its own needs a compiler."""

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels import get_encoder

ENCODER_DEPENDENCIES = dict.fromkeys(uid.JPEGLSTransferSyntaxes, ("imagecodecs",))


def is_available(syntax):
    return True


def encode(pixels, runner):
    stored = np.frombuffer(pixels, f"<u{len(pixels) // (runner.rows * runner.columns)}")
    return imagecodecs.jpegls_encode(
        stored.reshape(runner.rows, runner.columns) & (2**runner.bits_stored - 1),
        level=runner.get_option("jls_error", 0),
        bitspersample=runner.bits_stored,
        spiff=False,
    )


def add_encoder():
    for syntax in ENCODER_DEPENDENCIES:
        get_encoder(syntax).add_plugin("imagecodecs", (__name__, "encode"))
