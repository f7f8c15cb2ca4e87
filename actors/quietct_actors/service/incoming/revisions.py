"""How a scan stands to what was taken before: a repeat, a revision, or another patient's."""

from collections.abc import Iterator
from dataclasses import dataclass

from quietct.sources.findings import digest
from quietct.sources.scan import Scan
from quietct_actors.service.alerts import Alerts
from quietct_actors.service.delivery import CORRECTED
from quietct_actors.service.incoming.history import Histories, History, Sighting, Version
from quietct_actors.service.incoming.inbox import Arrival
from quietct_actors.service.incoming.series import (
    Stacked,
    likeness_of,
    middle_of,
    patient_of,
    pixels_at,
)
from quietct_actors.service.outgoing.outbox import Outbox

_LATE = "a slice came after its siblings were gone. Send the whole series again"


@dataclass(frozen=True)
class Revisions:
    histories: Histories
    outbox: Outbox
    alerts: Alerts

    def versions_of(
        self, series: Stacked, history: History, arrival: Arrival
    ) -> Iterator[tuple[Scan, Version]]:
        """Each scan that is neither a repeat nor held, with its version. A new one needs `add`."""
        held_before, history.held = history.held, []
        for scan in series.scans:
            if known := history.version(scan.identity):
                if known.stale and arrival.received:
                    self._reinstate(scan, known, history)
                if not known.replaced_by:
                    yield scan, known
            elif version := _new_version(scan, series.images_of(scan), history, arrival.old):
                if not (earlier := _lacking(version, series, history)):
                    yield scan, version
                    continue
                history.held.append(scan.identity)
                if scan.identity not in held_before:
                    self.alerts.add("late_slice", earlier.name or earlier.key, _LATE)

    def add(self, scan: Scan, version: Version, history: History) -> None:
        """Put a new version in the place of those that it overlaps."""
        self._check_for_correction(scan, version, history)
        for earlier in history.overlapping(version.images):
            earlier.replaced_by, earlier.images = version.identity, set()
            name = earlier.name or earlier.key
            self.alerts.clear(name, "late_slice")
            # Half a series is of no use to a PACS, so one that is on its way is finished.
            self.outbox.withdraw(name, "a revision replaces it", lambda one: not one.begun)
        history.versions.append(version)

    def _reinstate(self, scan: Scan, version: Version, history: History) -> None:
        """The correction has been taken back: the last patient that was sent holds."""
        name = version.name or version.key
        version.stale, version.replaced_by = False, ""
        self.alerts.clear(name, "stale")
        if self.outbox.forget_withdrawn(name, CORRECTED):
            version.name = ""
        self._check_for_correction(scan, version, history)

    def _check_for_correction(self, scan: Scan, version: Version, history: History) -> None:
        """Raise an alert if these pixels have come before under another patient or study."""
        if scan.format != "dicom":
            return
        now = Sighting(
            series_key=history.key,
            identity=scan.identity,
            series_uid=scan.series.series_uid,
            patient=patient_of(scan),
            origin_mm=middle_of(scan),
            pixels=pixels_at(scan, middle_of(scan)),
        )
        # A correction may bring new UIDs, or more slices.
        marks = version.likeness, digest(now.series_uid, scan.part)
        seen = {one.identity: one for one in map(self.histories.last_seen, marks) if one}
        # Of two copies in an archive, there is no telling which is the corrected one.
        for before in () if version.old else seen.values():
            same_series = before.series_uid == now.series_uid
            if (
                before.series_key != now.series_key
                and (same_series or before.patient != now.patient)
                # Anonymisers give different patients the same UIDs.
                and pixels_at(scan, before.origin_mm) == before.pixels
            ):
                self._call_stale(before, version, withdraw=same_series)
        for mark in marks:
            self.histories.saw(mark, now)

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
            self.outbox.withdraw(name, CORRECTED, lambda _: True)
            stale.stale = stale.stale or not stale.replaced_by
            stale.replaced_by = corrected.identity
            self.histories.write(history)


def _new_version(scan: Scan, images: set[str], history: History, old: bool) -> Version | None:
    """None for a scan that has nothing new: a part of an earlier one, or a copy with new UIDs."""
    standing = [version for version in history.versions if version.stands]
    if images <= {image for version in standing for image in version.images}:
        return None
    likeness = likeness_of(scan)
    if any(version.likeness == likeness for version in standing):
        return None
    # Two series of a study should not share a number, which the part and the revision make.
    namesakes = history.overlapping(images) + [v for v in history.versions if v.part == scan.part]
    revision = max((v.revision + bool(v.key and not v.failed) for v in namesakes), default=0)
    return Version(
        identity=scan.identity,
        images=images,
        likeness=likeness,
        part=scan.part,
        old=old,
        revision=revision,
    )


def _lacking(version: Version, series: Stacked, history: History) -> Version | None:
    """An earlier version that this one would continue, and some of whose images are gone."""
    present = set(series.images.values())
    related = history.overlapping(version.images) or history.versions
    return next((v for v in related if v.stands and v.key and not v.images <= present), None)
