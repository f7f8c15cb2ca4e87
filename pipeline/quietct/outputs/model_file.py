"""A model in a file: NumPy's `.npz` of plain arrays, with a JSON header and never a pickle."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal

import numpy as np
import pydantic
from upath import UPath

from quietct.errors import InputError
from quietct.methods import find_method
from quietct.methods.method import Arrays, Model
from quietct.storage import locate, storage_faults, write_file

# The name of the model inside a result.
MODEL_FILE = "model.npz"
# Models are a few MB. A file that unpacks to more is something else.
LARGEST_BYTES = 2**28
_HEADER = "quietct_model"
# What `zipfile`, NumPy and pydantic raise on bytes that are not what they expect.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ValueError,
    KeyError,
    EOFError,
    OSError,
    RuntimeError,
    MemoryError,
)


class _Header(pydantic.BaseModel, frozen=True):
    format_version: Literal[1]
    method: str
    method_version: int
    settings: dict[str, object]
    arrays: list[str]


def save_model(model: Model[Any], path: str | PathLike[str] | UPath) -> None:
    """Write a model to a path or URL, for `load_model` or `numpy.load` to read.

    Args:
        model: What `learn` gave.
        path: The file to write, usually `NAME.npz`. One that exists is replaced.

    Raises:
        InputError: If the file cannot be written.

    Examples:
        >>> import tempfile, quietct
        >>> scan = quietct.simulate(1, size=64)
        >>> path = f"{tempfile.mkdtemp()}/model.npz"
        >>> save_model(quietct.learn(scan.noisy, scan.spacing_mm, "tv"), path)
        >>> "quietct_model" in np.load(path)
        True
    """
    try:
        write_file(locate(path), model_to_bytes(model))
    except storage_faults() as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot write the model to {path} ({cause}): check the path") from error


def load_model(path: str | PathLike[str] | UPath) -> Model[Any]:
    """Read a model. Nothing in the file is run as code.

    Args:
        path: The path or URL of a file that `save_model` wrote, or of a result (`NAME.ome.zarr`).

    Returns:
        The `Model`, for `denoise(..., model=model)`.

    Raises:
        InputError: If there is no model there, or it is damaged or cannot be used by this version.

    Examples:
        >>> import tempfile, quietct
        >>> scan = quietct.simulate(1, size=64)
        >>> path = f"{tempfile.mkdtemp()}/model.npz"
        >>> save_model(quietct.learn(scan.noisy, scan.spacing_mm, "tv"), path)
        >>> load_model(path).method
        'tv'
    """
    place = locate(path)
    file = place / MODEL_FILE if place.is_dir() else place
    if not file.is_file():
        raise InputError(f"there is no model at {path}: give a saved model or a result")
    with file.open("rb") as stream:
        return model_from_bytes(stream.read(LARGEST_BYTES), str(path))


def model_to_bytes(model: Model[Any]) -> bytes:
    """Equal models give equal bytes."""
    header = _Header(
        format_version=1,
        method=model.method,
        method_version=find_method(model.method).version,
        settings=model.settings.model_dump(mode="json"),
        arrays=sorted(model.arrays),
    )
    arrays = {**model.arrays, _HEADER: np.array(header.model_dump_json())}
    stream = io.BytesIO()
    np.savez(stream, allow_pickle=False, **dict(sorted(arrays.items())))
    return stream.getvalue()


def model_from_bytes(content: bytes, name: str = "the stored model") -> Model[Any]:
    """The inverse of `model_to_bytes`. `name` is for messages."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_BYTES:
                raise ValueError("too large")
        arrays = {
            key: np.asarray(member)
            for key, member in np.load(io.BytesIO(content), allow_pickle=False).items()
        }
        header = _Header.model_validate_json(str(arrays.pop(_HEADER)))
        if sorted(arrays) != header.arrays or any(
            a.dtype.kind not in "fiub" for a in arrays.values()
        ):
            raise ValueError("not the header's arrays of numbers")
    except _DAMAGE as error:
        raise InputError(
            f"{name} is damaged, or is no model of this version of quietct: learn it again"
        ) from error
    method = find_method(header.method)
    version = header.method_version
    stored: tuple[Mapping[str, object], Arrays] = header.settings, arrays
    while version in method.migrations:
        version, stored = version + 1, method.migrations[version](*stored)
    if version != method.version:
        raise InputError(
            f"{name} is for version {header.method_version} of {header.method}, "
            f"and this is version {method.version}: learn it again"
        )
    return Model(header.method, method.settings.parse(stored[0]), stored[1])
