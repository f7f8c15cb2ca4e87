"""The JSON file that dcm2niix and BIDS keep beside a volume, with the modality that it lost."""

import re

import pydantic

from quietct.sources.files import Damaged, SourceFile, file_beside, open_stored

# Any other word, such as CBCT or CTA, leaves the pixels to decide.
_NOT_CT = {"MR", "MRI", "PT", "PET", "NM", "SPECT", "US"}
_MOST_BYTES = 2**20


class _Sidecar(pydantic.BaseModel):
    modality: str = pydantic.Field(alias="Modality")


def why_declared_not_ct(file: SourceFile) -> str | None:
    """The reason to leave out `NAME.nii.gz`, or a like volume, that `NAME.json` gives."""
    name = re.sub(r"(\.\w+)?(\.gz)?$", "", str(file).rpartition("/")[2], count=1) + ".json"
    try:
        with open_stored(file_beside(file, name)) as stream:
            text = stream.read(_MOST_BYTES).decode("utf-8-sig", "replace")
        modality = _Sidecar.model_validate_json(text).modality.strip().upper()
    except Damaged, PermissionError, pydantic.ValidationError:
        return None
    return f"not CT: the JSON file beside it says {modality}" if modality in _NOT_CT else None
