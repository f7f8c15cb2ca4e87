"""A scan with what is to be done to it: plain data, which is all that a task needs."""

import pickle
import zlib
from dataclasses import dataclass
from functools import cached_property

from upath import UPath

from quietct.outputs.companions import Companions
from quietct.sources.findings import digest
from quietct.sources.scan import Scan
from quietct_actors.cluster.recipe import Output, Recipe


@dataclass(frozen=True)
class Job:
    """`share` is a folder that is empty or gone only when the scan's whole storage is.

    `revision` counts the earlier results of this series that have been sent on.
    """

    scan: Scan
    recipe: Recipe
    out: UPath
    share: UPath | None = None
    revision: int = 0

    @property
    def key(self) -> str:
        """The job's name in the ledger, and as a rule its result's name."""
        hashed = digest(self.scan.identity, self.recipe.digest)[:16]
        return f"series{abs(self.scan.series.number or 0)}-{self.recipe.method}-{hashed}"

    @cached_property
    def refusals(self) -> dict[Output, str]:
        """Why each export that was asked for cannot describe this scan."""
        reasons: dict[Output, str | None] = {}
        # The exports' libraries are slow to import, and most runs need neither.
        if "dicom" in self._asked:
            from quietct.outputs.dicom import why_no_dicom

            reasons["dicom"] = why_no_dicom(self.scan)
        if "nifti" in self._asked:
            from quietct.outputs.nifti import why_no_nifti

            reasons["nifti"] = why_no_nifti(self.scan)
        return {kind: reason for kind, reason in reasons.items() if reason}

    def missing_outputs(self, name: str) -> frozenset[Output]:
        """What is still to be written beside the result `name`."""
        beside = Companions(self.out, name)
        present = {
            "dicom": lambda: (
                beside.has_dicom(self.scan.layout.shape[0])
                and beside.dicom_options() == self.recipe.dicom_options
            ),
            "nifti": beside.nifti.exists,
            "report": beside.report.exists,
        }
        return frozenset(kind for kind in self._asked - set(self.refusals) if not present[kind]())

    def pack(self) -> bytes:
        """Packed once, a job is small to queue and costs the driver nothing for each task."""
        return zlib.compress(pickle.dumps(self), 1)

    @staticmethod
    def unpack(packed: bytes) -> "Job":
        job: Job = pickle.loads(zlib.decompress(packed))
        return job

    @property
    def _asked(self) -> frozenset[Output]:
        return self.recipe.outputs | ({"nifti"} if self.scan.format == "nifti" else set())
