"""The service's records of version 1, as the series that they stand for. They are only read.

Version 1 kept a history for each series, the last sighting of each fingerprint, and a ledger each
of deliveries and of alerts. What was still arriving had no record, and is found in its files.
"""

import json
import logging
from collections import defaultdict
from dataclasses import replace
from itertools import count
from typing import Any

from upath import UPath

from quietct.engine.ledger import list_pages, read_journal
from quietct.engine.record import Record
from quietct.outputs.paths import StatePaths, key_of
from quietct.sources.findings import digest
from quietct.storage import list_names
from quietct_actors.service.engine_link import Results
from quietct_actors.service.labels import Labeller
from quietct_actors.service.state.alerts import all_alerts
from quietct_actors.service.state.journal import from_plain
from quietct_actors.service.state.series import (
    Delivery,
    Export,
    Labels,
    Result,
    Series,
    Signature,
    Stack,
    Version,
)

log = logging.getLogger(__name__)
Plain = dict[str, Any]
_WITHDRAWN_AS_CORRECTED = "its patient or study was corrected"
# Version 1 kept no order of arrival, but it did keep which series had been corrected.
_CORRECTED_AT, _STANDING_AT = 0.5, 1.0


def read_version_1(out: UPath, labeller: Labeller) -> dict[str, Series]:
    """Each series by its key."""
    return _Records(out, labeller).series()


class _Records:
    def __init__(self, out: UPath, labeller: Labeller) -> None:
        root, self._results, self._labeller = StatePaths(out).root, Results(out), labeller
        self._histories = _read_files(root / "series")
        self._sightings = _read_files(root / "likenesses")
        self._alerts = _read_ledger(root / "alerts")
        self._scans = read_journal(StatePaths(out).journal)
        self._deliveries: defaultdict[str, list[Plain]] = defaultdict(list)
        for delivery in _read_ledger(root / "deliveries"):
            self._deliveries[delivery["name"]].append(delivery)

    def series(self) -> dict[str, Series]:
        found = {key: self._series(history) for key, history in self._histories.items()}
        self._add_earlier_results(found)
        self._mark_corrections(found)
        raised = {alert["name"]: alert["raised_at"] for alert in self._alerts}
        carried = set()
        for series in found.values():
            for alert in all_alerts(series):
                series.raised[alert.key] = raised.get(alert.name, 0)
                carried.add(alert.name)
                if alert.name not in raised:
                    series.dismissed.add(alert.key)
        for lost in (one for one in self._alerts if one["name"] not in carried):
            log.warning("%(name)s: this alert comes back only if its cause does: %(message)s", lost)
        return found

    def _series(self, history: Plain) -> Series:
        series = Series(history["key"], failures=history.get("failures", []), turn=1)
        for old in history["versions"]:
            sighting = self._sightings.get(old["likeness"], {})
            stack = Stack(
                old["identity"],
                frozenset(old["images"]),
                old["likeness"],
                old["part"],
                tuple(sighting["origin_mm"]) if sighting else None,
                sighting.get("pixels", ""),
            )
            version = Version(stack, replaced=bool(old["replaced_by"]) and not old["stale"])
            series.versions.append(version)
            if not old["old"]:
                series.source, series.arrived_at = "folder", max(series.arrived_at, _STANDING_AT)
            if old["key"] and (old["name"] or not version.replaced):
                result = self._result(series, version, old["name"] or old["key"], bool(old["name"]))
                result.revision, result.replaced = old["revision"], version.replaced
                result.wanted |= not (old["name"] or old["old"])
                if old["failed"]:
                    result.state = "failed"
                series.settling |= result.state == "planned"
        return series

    def _result(self, series: Series, version: Version, name: str, is_made: bool) -> Result:
        record, result = self._scans.get(key_of(name)), Result(key_of(name), name)
        version.results.append(result)
        if record:
            result.files, result.fault = Signature(record.stamp), record.failure or ""
        header = self._results.first_header(name) if is_made else None
        if header:
            images = len(self._results.images(name))
            result.export = Export(str(header.SeriesInstanceUID), int(header.SeriesNumber), images)
        if not (series.labels and series.labels.search_keys):
            series.labels = self._labels(series, version, name, record, header)
        if is_made:
            result.state = "done"
        for old in self._deliveries.pop(name, ()):
            self._add_delivery(series, result, old, record)
        return result

    def _labels(
        self, series: Series, version: Version, name: str, record: Record | None, header: Any
    ) -> Labels | None:
        """The derived images have their source's patient and study."""
        labels = (
            self._labeller.labels(header) if header else Labels(record.study_uid if record else "")
        )
        sighting = self._sightings.get(version.stack.fingerprint, {})
        seen = sighting if sighting.get("series_key") == series.key else {}
        series_uid = record.series_uid if record else seen.get("series_uid", "")
        number = int(name.removeprefix("series").partition("-")[0])
        patient = labels.patient or seen.get("patient", "")
        return replace(labels, series_uid=series_uid, number=number, patient=patient)

    def _add_delivery(
        self, series: Series, result: Result, old: Plain, record: Record | None
    ) -> None:
        state, reason = old["state"], old.get("reason", "")
        if state == "held":
            result.failed_checks = tuple(record.flags if record else ()) or ("unknown",)
        if state == "held" or (state, reason) == ("withdrawn", _WITHDRAWN_AS_CORRECTED):
            state = "waiting"
        elif state == "expired":
            state, result.state = "delivered", "removed"
        result.export = result.export or Export(old.get("series_uid", ""), None, old["images"])
        result.wanted, result.landed_at = True, old.get("landed_at")
        result.forward += (old["destination"],)
        series.arrived_at = max(series.arrived_at, result.landed_at or 0)
        moved = {"key", "name", "destination", "images", "landed_at", "series_uid", "begun"}
        kept = {field: value for field, value in old.items() if field not in moved}
        delivery = result.deliveries[old["destination"]] = from_plain(
            Delivery, kept | {"state": state}
        )
        delivery.begun = result.export if old.get("begun") else None

    def _add_earlier_results(self, found: dict[str, Series]) -> None:
        """A history named only a scan's last result, but the receipts of the others remain."""
        versions = {v.stack.identity: (s, v) for s in found.values() for v in s.versions}
        for name in list(self._deliveries):
            record = self._scans.get(key_of(name))
            if record and record.identity in versions:
                series, version = versions[record.identity]
            else:
                key, version = digest(name), Version(Stack(digest(name), frozenset(), digest(name)))
                series = found[key] = Series(key, versions=[version], turn=1)
            last = version.results[-1:]
            result = self._result(series, version, name, is_made=True)
            result.replaced = version.replaced or any(one.job == result.job for one in last)
            version.results.insert(0, version.results.pop())
            slots = {one.slot for _, one in series.results()}
            result.slot = next(n for n in count(len(series.versions)) if n not in slots)

    def _mark_corrections(self, found: dict[str, Series]) -> None:
        """A correction with new UIDs left only an alert, which may have been dismissed since."""
        owners = {v.stack.identity: s for s in found.values() for v in s.versions}
        pairs = []
        for key, history in self._histories.items():
            for old in history["versions"]:
                last = self._sightings.get(old["likeness"], {})
                ours, later = found[key].labels, found.get(last.get("series_key", ""))
                if old["stale"] and old["replaced_by"] in owners:
                    pairs.append((found[key], owners[old["replaced_by"]]))
                elif later and ours and later.source != "old" and ours.patient != last["patient"]:
                    pairs.append((found[key], later))
        for wrong, right in pairs:
            if wrong is not right:
                wrong.arrived_at = right.twins[wrong.key] = _CORRECTED_AT
                wrong.twins[right.key] = max(right.arrived_at, _STANDING_AT)


def _read_files(folder: UPath) -> dict[str, Plain]:
    found = {}
    for name in (name for name in list_names(folder) if name.endswith(".json")):
        try:
            found[name.removesuffix(".json")] = json.loads((folder / name).read_bytes())
        except ValueError:
            log.error("The record %s/%s cannot be read, and stays there", folder.name, name)
    return found


def _read_ledger(folder: UPath) -> list[Plain]:
    """The last line with each key holds."""
    found = {}
    for page in list_pages(folder):
        for line in filter(bytes.strip, (folder / page).read_bytes().splitlines()):
            try:
                entry = json.loads(line)
                found[entry["key"]] = entry
            except ValueError, KeyError, TypeError:
                log.error("A line of %s/%s cannot be read, and stays there", folder.name, page)
    return [entry for entry in found.values() if entry["state"] != "forgotten"]
