"""What a file that has landed holds, and which series it belongs to."""

from quietct.engine.faults import is_of_storage
from quietct.sources.dicom.header import Header
from quietct.sources.files import SourceFile
from quietct.sources.findings import Failed, digest
from quietct.sources.scan import Scan
from quietct.sources.survey import Surveyed, ZipSource, survey
from quietct.sources.walking import Stray, zip_members
from quietct_actors.service.incoming.inbox import BROKEN, NO_SERIES

Content = Header | Scan | Failed


def read_contents(file: SourceFile) -> dict[str, list[Content]]:
    """By the key of each series. Only a zip can hold more than one."""
    found = survey([file])
    if found and isinstance(found[0], ZipSource):
        found = survey(list(zip_members(file)))
    contents: dict[str, list[Content]] = {}
    for one in map(_judged, found):
        if isinstance(one, Header) and not one.own_output:
            contents.setdefault(one.key, []).append(one)
        elif isinstance(one, Scan):
            contents.setdefault(one.identity, []).append(one)
        elif isinstance(one, Failed):
            contents.setdefault(BROKEN + digest(file.url), []).append(one)
    return contents or {NO_SERIES: []}


def keys_of(file: SourceFile) -> list[str]:
    try:
        return list(read_contents(file))
    except Exception as error:
        if is_of_storage(error):
            raise
        # The intake meets the same fault, and records it against this one file.
        return [BROKEN + digest(file.url)]


def _judged(found: Surveyed) -> Surveyed:
    if not isinstance(found, Stray) or found.path.rpartition("/")[2].startswith("."):
        return found
    if found.preamble or (found.blank and found.path.lower().endswith((".dcm", ".ima"))):
        return Failed(found.path, f"{found.path}: is cut off or damaged; copy it again")
    return found
