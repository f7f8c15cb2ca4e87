"""How a scan stands to what was taken before: a repeat, a revision, or another patient's."""

import logging
from dataclasses import dataclass

from quietct.sources.scan import Scan
from quietct_actors.service.alerts import Alerts
from quietct_actors.service.incoming.history import Histories, History, Sighting, Version
from quietct_actors.service.incoming.series import Stacked, likeness_of, patient_of
from quietct_actors.service.outgoing.outbox import Outbox

log = logging.getLogger(__name__)


class LateSliceError(Exception):
    """A scan has new images, and lacks some of those of `earlier`, so it cannot be whole."""

    def __init__(self, earlier: Version) -> None:
        self.earlier = earlier


@dataclass(frozen=True)
class Revisions:
    histories: Histories
    outbox: Outbox
    alerts: Alerts

    def new_version(
        self, scan: Scan, series: Stacked, history: History, old: bool
    ) -> Version | None:
        """The version that a scan would be, or None if it has nothing new."""
        images, present = series.images_of(scan), set(series.images.values())
        standing = [version for version in history.versions if version.stands]
        if images <= {image for version in standing for image in version.images}:
            return None
        likeness = likeness_of(scan)
        if any(version.likeness == likeness for version in standing):
            return None
        overlapping = history.overlapping(images)
        for earlier in overlapping or standing:
            if earlier.stands and earlier.key and not earlier.images <= present:
                raise LateSliceError(earlier)
        # Two series of a study should not share a number, which the part and the revision make.
        namesakes = [v for v in history.versions if v in overlapping or v.part == scan.part]
        revision = max((v.revision + bool(v.key and not v.failed) for v in namesakes), default=0)
        return Version(
            identity=scan.identity,
            images=images,
            likeness=likeness,
            part=scan.part,
            old=old,
            revision=revision,
        )

    def replace_earlier(self, version: Version, history: History) -> None:
        """Add a version in the place of those that it overlaps."""
        for earlier in history.overlapping(version.images):
            earlier.replaced_by, earlier.images = version.identity, set()
            name = earlier.name or earlier.key
            self.alerts.clear(name, "late_slice")
            # Half a series is of no use to a PACS, so one that is on its way is finished.
            self.outbox.withdraw(name, "a revision replaces it", lambda one: not one.begun)
        history.versions.append(version)

    def check_for_correction(self, scan: Scan, version: Version, history: History) -> None:
        """Raise an alert if these pixels have come before under another patient or study."""
        if scan.format != "dicom":
            return
        now = Sighting(
            series_key=history.key,
            identity=scan.identity,
            series_uid=scan.series.series_uid,
            patient=patient_of(scan),
        )
        before = self.histories.last_seen(version.likeness)
        if before and before.series_key != now.series_key:
            # Of two copies in an archive, there is no telling which is the corrected one.
            same_series = before.series_uid == now.series_uid
            if not version.old and (same_series or before.patient != now.patient):
                self._call_stale(before, version, withdraw=same_series)
        self.histories.saw(version.likeness, now)

    def _call_stale(self, before: Sighting, corrected: Version, withdraw: bool) -> None:
        history = self.histories.read(before.series_key)
        stale = history.version(before.identity)
        if not (stale and stale.key):
            return
        name = stale.name or stale.key
        self.alerts.add(
            "stale",
            name,
            "its scan came again under another patient or study"
            + (f", as {corrected.key}" if corrected.key else "")
            + ". Remove the wrong one from the PACS",
        )
        if withdraw:
            stale.replaced_by = corrected.identity
            self.histories.write(history)
            self.outbox.withdraw(name, "its patient or study was corrected", lambda _: True)
