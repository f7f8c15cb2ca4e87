"""The denoising methods. Each is a module here that defines `METHOD`, and a name in `NAMES`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from quietct.errors import InputError

if TYPE_CHECKING:
    from quietct.methods.method import Method

NAMES = ("adaptive", "mca", "ksvd", "frames", "wavelet", "wiener", "tv")
DEFAULT = NAMES[0]


def find_method(name: str) -> Method[Any]:
    """Load a method, and only then the libraries that it needs."""
    if name not in NAMES:
        raise InputError(f"there is no method {name!r}: choose from {', '.join(NAMES)}")
    method: Method[Any] = import_module(f"{__name__}.{name}").METHOD
    return method
