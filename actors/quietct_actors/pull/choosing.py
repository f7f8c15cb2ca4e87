"""Deciding which series to fetch, from what the PACS says of them before any pixel moves."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf

from quietct.sources.dicom import triage
from quietct.sources.findings import Series
from quietct.sources.selection import Selection
from quietct_actors.pull.pacs import Answer, Match, Pacs, RemoteSeries, describe_study, find_or_cut
from quietct_actors.pull.query import Dates, Key
from quietct_actors.pull.studies import StudySearch, day_of

_OF_SERIES = dict.fromkeys(
    (
        "SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "Modality",
        "NumberOfSeriesRelatedInstances",
    ),
    "",
)  # fmt: skip
_OF_IMAGES = dict.fromkeys(
    (
        "SOPInstanceUID", "SOPClassUID", "ImageType", "DerivationDescription", "NumberOfFrames",
        "SliceThickness", "ConvolutionKernel",
    ),
    "",
)  # fmt: skip
_OWN_RESULT = "a result of quietct"
_ANY_COUNT = 0, inf


@dataclass(frozen=True)
class Request:
    """Studies that match any of `keys` and all the rest, and of those the series in `selection`."""

    keys: tuple[Key, ...] = (Key(),)
    dates: Dates | None = None
    study_descriptions: tuple[str, ...] = ()
    selection: Selection = field(default_factory=Selection)


@dataclass
class Plan:
    """`left` gives a reason for each series.

    `faults` tell what could not be found, and `doubts` what the PACS may have kept back.
    """

    studies: int = 0
    studies_left: int = 0
    chosen: list[RemoteSeries] = field(default_factory=list)
    left: list[tuple[RemoteSeries, str]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


class Planner:
    def __init__(self, pacs: Pacs, request: Request) -> None:
        self._find, self._search = partial(find_or_cut, pacs), StudySearch(pacs)
        self._request, self._plan = request, Plan()

    def plan(self, progress: Callable[[Collection[Match]], Iterable[Match]] = iter) -> Plan:
        """The oldest study comes first. `progress` wraps the studies as they are looked into."""
        plan, limit = self._plan, self._request.selection.limit
        studies, listed = self._studies()
        for study in progress(studies):
            for series in self._series_of(study, listed[study["StudyInstanceUID"]]):
                reason, images = self._judge(series)
                if not reason and len(plan.chosen) == limit:
                    reason = f"it is past the limit of {limit}"
                if reason:
                    plan.left.append((series, reason))
                else:
                    is_described = _is_described(self._request.selection, series, images)
                    plan.chosen.append(replace(series, is_described=is_described))
            if len(plan.chosen) == limit:
                break
        plan.faults += self._search.losses()
        plan.doubts += self._search.doubts()
        return plan

    def _studies(self) -> tuple[list[Match], dict[str, set[str]]]:
        """Also the UIDs of the series that are wanted of each study, where "" stands for all."""
        found: dict[str, Match] = {}
        listed: dict[str, set[str]] = {}
        shared = set()
        for key in self._request.keys:
            matches = list(self._matching(key))
            if not matches and key != Key():
                within = " on those dates" if self._request.dates else ""
                self._plan.faults.append(f"no study{within} has the {key}")
            for study, series_uid in matches:
                uid = study["StudyInstanceUID"]
                if found.setdefault(uid, study)["PatientID"] != study["PatientID"]:
                    shared.add(uid)
                listed.setdefault(uid, set()).add(series_uid)
        self._plan.faults += [
            f"{describe_study(found.pop(uid))}: another patient's study has the same UID, "
            "so the PACS cannot keep their images apart"
            for uid in sorted(shared)
        ]
        order = "StudyDate", "StudyTime", "StudyInstanceUID"
        wanted = list(filter(self._is_wanted, found.values()))
        self._plan.studies, self._plan.studies_left = len(wanted), len(found) - len(wanted)
        return sorted(wanted, key=lambda study: [study[name] for name in order]), listed

    def _matching(self, key: Key) -> Iterator[tuple[Match, str]]:
        if key.uid:
            as_study = list(self._matching(Key(study_uid=key.uid)))
            yield from as_study or self._matching(Key(series_uid=key.uid))
        elif key.series_uid and not key.study_uid:
            for uid in self._studies_holding(key.series_uid):
                yield from self._matching(replace(key, study_uid=uid))
        else:
            asked = {
                "PatientID": key.patient_id,
                "AccessionNumber": key.accession,
                "StudyInstanceUID": key.study_uid,
            }
            ranges = [dates for dates in (key.dates, self._request.dates) if dates]
            for study in self._search.find(asked, ranges[0] if ranges else None):
                # A PACS takes * and ? for wild, and may pass over a key that it does not know.
                same = all(study[name] == value for name, value in asked.items() if value)
                if same and all(_is_within(study, dates) for dates in ranges):
                    yield study, key.series_uid

    def _studies_holding(self, series_uid: str) -> set[str]:
        answer = self._find("SERIES", {"StudyInstanceUID": "", "SeriesInstanceUID": series_uid})
        if answer.cut and not answer.matches:
            self._plan.doubts.append(
                "The PACS finds a series only within its study: "
                "give the list a column of StudyInstanceUID as well."
            )
        ours = (one for one in answer.matches if one["SeriesInstanceUID"] == series_uid)
        return {one["StudyInstanceUID"] for one in ours} - {""}

    def _is_wanted(self, study: Match) -> bool:
        modalities = study["ModalitiesInStudy"]
        by_description = Selection(descriptions=self._request.study_descriptions)
        labels = Series(description=study["StudyDescription"])
        return ("CT" in modalities or not modalities) and not by_description.why_not_series(labels)

    def _series_of(self, study: Match, listed: set[str]) -> list[RemoteSeries]:
        answer = self._list_series(study)
        found = {one["SeriesInstanceUID"]: one for one in answer.matches}
        name = describe_study(study)
        if answer.cut:
            self._plan.faults.append(f"{name}: only {len(found)} series are listed: {answer.cut}")
        self._plan.faults += [f"{name} has no series {uid}" for uid in listed - {"", *found}]
        ours = (RemoteSeries(study, found[uid]) for uid in found if listed & {"", uid})
        return sorted(ours, key=lambda one: (one.series.count("SeriesNumber"), one.uids))

    def _list_series(self, study: Match) -> Answer:
        keys = _OF_SERIES | {"StudyInstanceUID": study["StudyInstanceUID"]}
        answer, stated = self._find("SERIES", keys), study.count("NumberOfStudyRelatedSeries")
        count = len(answer.matches)
        if not answer.cut and (count >= stated if stated else 0 < count != self._search.cap):
            return answer
        # Dose reports, screen captures and the like may be what fills the answer.
        only_ct = self._find("SERIES", keys | {"Modality": "CT"})
        cut = only_ct.cut or answer.cut or "the PACS caps its answers, or has lost some"
        is_whole = len(only_ct.matches) < count and not only_ct.cut
        return Answer(answer.matches + only_ct.matches, None if is_whole else cut)

    def _judge(self, one: RemoteSeries) -> tuple[str | None, list[Match]]:
        """The reason to leave a series, and the images that the PACS described."""
        selection = self._request.selection
        if reason := _why_not_image(selection, one.series):
            return reason, []
        # Describing every image is slow, and one that passes is enough to want the series.
        if one.stated_images > 1:
            middle = self._images(one, InstanceNumber=str(one.stated_images // 2 + 1)).matches
            needs_frames = selection.slices != _ANY_COUNT and any(map(_is_multiframe, middle))
            if not needs_frames and any(not _why_not_image(selection, image) for image in middle):
                return _why_not_count(selection, one.stated_images), middle
        answer = self._images(one)
        images = answer.matches
        reasons = [_why_not_image(selection, image) for image in images]
        if answer.cut or len(images) < max(1, one.stated_images):
            # Images that the PACS did not describe may be wanted, unless the series is our own.
            return _OWN_RESULT if _OWN_RESULT in reasons else None, images
        if all(reasons):
            return reasons[0], images
        frames = [
            image.count("NumberOfFrames") or int(not _is_multiframe(image)) for image in images
        ]
        return _why_not_count(selection, sum(frames)) if all(frames) else None, images

    def _images(self, one: RemoteSeries, **keys: str) -> Answer:
        """Each with its series' labels."""
        answer = self._find("IMAGE", _OF_IMAGES | one.keys | keys)
        given = ({tag: v for tag, v in image.elements.items() if v} for image in answer.matches)
        return Answer([Match(one.series.elements | own) for own in given], answer.cut)


def why_not_sample(selection: Selection, image: Match) -> str | None:
    """The reason to leave a series, by one fetched image. A stray localizer in it gives none."""
    if triage.is_own_output(image.elements):
        return _OWN_RESULT
    if triage.why_not_ct(image.elements) or triage.why_not_slice(image.elements):
        return None
    labels = Series(description=image["SeriesDescription"])
    return _why_not_image(selection, image) or replace(selection, kernels=()).why_not_series(labels)


def _why_not_image(selection: Selection, image: Match) -> str | None:
    """What the PACS leaves unanswered rules nothing out."""
    if triage.is_own_output(image.elements):
        return _OWN_RESULT
    labels = Series(description=image["SeriesDescription"], kernel=image["ConvolutionKernel"])
    thickness = image.number("SliceThickness")
    known = replace(
        selection,
        descriptions=selection.descriptions if labels.description else (),
        kernels=selection.kernels if labels.kernel else (),
        thickness_mm=selection.thickness_mm if thickness else None,
        slices=_ANY_COUNT,
    )
    return (
        triage.why_not_ct(image.elements)
        or triage.why_not_slice(image.elements)
        or known.why_not_series(labels)
        or known.why_not_size(1, thickness)
    )


def _why_not_count(selection: Selection, slices: int) -> str | None:
    return Selection(slices=selection.slices).why_not_size(slices, None)


def _is_described(selection: Selection, one: RemoteSeries, images: list[Match]) -> bool:
    asked = {"ConvolutionKernel": selection.kernels, "SliceThickness": selection.thickness_mm}
    answered = (any(image[name] for image in images) for name in asked if asked[name])
    return bool(one.series["SeriesDescription"]) and all(answered)


def _is_within(study: Match, dates: Dates) -> bool:
    return dates.first.toordinal() <= (day_of(study) or 0) <= dates.last.toordinal()


def _is_multiframe(image: Match) -> bool:
    return image["SOPClassUID"].endswith((".2.1", ".2.2")) or image.count("NumberOfFrames") > 1
