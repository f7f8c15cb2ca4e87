"""What is done with a scan: the settings of its method, the rules, and where its result goes."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from math import inf
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from quietct.engine.job import Recipe
from quietct.errors import InputError
from quietct.methods import DEFAULT, NAMES
from quietct.outputs.description import TEMPLATE, checked_template
from quietct.outputs.dicom import DicomExporter
from quietct.sources.scan import Scan
from quietct.sources.selection import Selection, matches
from quietct_actors.network.addresses import AeTitle, Table
from quietct_actors.service.reading import read_dataset
from quietct_actors.service.state.events import Denoise

if TYPE_CHECKING:
    from pydicom import Dataset

Plane = Literal["sagittal", "coronal", "axial", "oblique"]
# The cosine of 30 degrees, which is as far as a gantry tilts.
_ALONG_AN_AXIS = 0.866
_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"


def _method(name: str) -> str:
    if name not in NAMES:
        raise ValueError(f"choose from {', '.join(NAMES)}")
    return name


def _range(ends: object) -> object:
    return ends if isinstance(ends, list | tuple) else [ends, ends]


def _ascending(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError("write a range as [lowest, highest]")
    return ends


def _tag(name: str) -> int:
    from pydicom.datadict import keyword_dict
    from pydicom.tag import Tag

    try:
        return int(keyword_dict.get(name) or Tag(int(re.sub(r"[(), ]", "", name), 16)))
    except ValueError, OverflowError, TypeError:
        close = get_close_matches(name, keyword_dict, 1, 0.7)
        hint = f"did you mean {close[0]}?" if close else 'give a keyword, or a tag as "0018,0060"'
        raise ValueError(f"{name} is no DICOM attribute: {hint}") from None


def _condition(value: object) -> object:
    values: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if values and all(isinstance(one, str) for one in values):
        return tuple(values)
    if 0 < len(values) < 3 and all(type(one) in (int, float) for one in values):
        return _ascending((float(values[0]), float(values[-1])))
    raise ValueError("give text, a list of texts, a number or [lowest, highest]")


def _attributes(conditions: dict[str, object]) -> dict[str, object]:
    for name in conditions:
        _tag(name)
    return conditions


ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Words = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], ONE_OR_MORE]
Titles = Annotated[tuple[AeTitle, ...], ONE_OR_MORE]
Range = Annotated[tuple[float, float], BeforeValidator(_range), AfterValidator(_ascending)]
Condition = Annotated[tuple[str, ...] | tuple[float, float], BeforeValidator(_condition)]
Method = Annotated[str, AfterValidator(_method)]
Strength = Annotated[float, Field(ge=0, le=10)]


class Rule(Table, frozen=True):
    """The fields up to `called` are conditions, and the rest say what is done."""

    description: Words = ()
    kernel: Words = ()
    thickness_mm: Range | None = None
    slices: Range | None = None
    plane: Annotated[tuple[Plane, ...], ONE_OR_MORE] = ()
    attributes: Annotated[dict[str, Condition], AfterValidator(_attributes)] = Field({})
    screen_capture: bool = False
    sender: Titles = ()
    called: Titles = ()

    take: bool = True
    method: Method | None = None
    strength: Strength | None = None
    settings: dict[str, object] = Field({})
    forward: Words | None = None

    def matches(self, scan: Scan, header: Callable[[], Dataset], sender: str, called: str) -> bool:
        slices = self.slices or (0, inf)
        selection = Selection(self.description, (), self.kernel, self.thickness_mm, slices)
        return (
            sender in (self.sender or [sender])
            and called in (self.called or [called])
            and (not self.plane or plane_of(scan) in self.plane)
            and not selection.why_not(scan)
            and self.screen_capture == _is_screen_capture(scan, header)
            and all(_holds(header(), *condition) for condition in self.attributes.items())
        )

    def covers(self, later: Self) -> bool:
        """Whether every scan that `later` would match is sure to match this rule."""
        ours, theirs = self._conditions(), later._conditions()
        return self.screen_capture == later.screen_capture and all(
            name in theirs and _includes(name, wide, theirs[name]) for name, wide in ours.items()
        )

    def _conditions(self) -> dict[object, tuple[object, ...]]:
        names = "description", "kernel", "thickness_mm", "slices", "plane", "sender", "called"
        given = {name: getattr(self, name) for name in names if getattr(self, name)}
        return given | {_tag(name): values for name, values in self.attributes.items()}


@dataclass(frozen=True)
class Route:
    """How a scan is denoised, and the names of the destinations of its result."""

    recipe: Recipe
    forward: tuple[str, ...]

    def recipe_for(self, order: Denoise) -> Recipe:
        """With the number and the description that the policy has given the result."""
        exporters = (
            replace(one, slot=-1 if order.slot is None else order.slot, incomplete=order.incomplete)
            if isinstance(one, DicomExporter)
            else one
            for one in self.recipe.exporters
        )
        return replace(self.recipe, exporters=tuple(exporters))


class Routing(Table, frozen=True):
    """The part of the settings that says what becomes of a scan."""

    method: Method = DEFAULT
    strength: Strength = 1.0
    report: bool = True
    nifti: bool = False
    series_offset: int = Field(1000, ge=1, le=10**6)
    series_description: Annotated[str, AfterValidator(checked_template)] = TEMPLATE
    keep_private: bool = False
    rules: tuple[Rule, ...] = ()
    forward: Words = ()

    def route(self, scan: Scan, sender: str, called: str) -> Route | None:
        """What the first rule that matches says, or None if the scan is left."""
        header = cache(lambda: _header_of(scan))
        matching = (r for r in (*self.rules, Rule()) if r.matches(scan, header, sender, called))
        rule = next(matching, None)
        return self.route_by(rule) if rule and rule.take else None

    def route_by(self, rule: Rule) -> Route:
        method = rule.method or self.method
        strength = self.strength if rule.strength is None else rule.strength
        asked = {"dicom": True, "nifti": self.nifti, "report": self.report}
        recipe = Recipe.parse(
            method,
            {"strength": strength} | rule.settings,
            outputs=[output for output in asked if asked[output]],
            series_offset=self.series_offset,
            keep_private=self.keep_private,
            description=self.series_description,
        )
        is_usual = method == DEFAULT and recipe.settings.strength <= 1 and not recipe.changes
        usual = self.forward if is_usual else ()
        return Route(recipe, usual if rule.forward is None else rule.forward)

    def forwarded(self) -> Iterator[tuple[str, str]]:
        """Each destination that is named, with the key that names it."""
        yield from (("forward", name) for name in self.forward)
        for number, rule in enumerate(self.rules, 1):
            yield from ((f"rules[{number}].forward", name) for name in rule.forward or ())

    @pydantic.model_validator(mode="after")
    def _rules_give_recipes(self) -> Self:
        for number, rule in enumerate(self.rules, 1):
            try:
                if rule.settings:
                    self.route_by(rule)
            except InputError as error:
                raise ValueError(f"rules[{number}].settings: {error}") from None
        return self


def plane_of(scan: Scan) -> Plane:
    normal = abs(scan.geometry.normal)
    planes: tuple[Plane, ...] = ("sagittal", "coronal", "axial")
    return planes[int(normal.argmax())] if normal.max() >= _ALONG_AN_AXIS else "oblique"


def _header_of(scan: Scan) -> Dataset:
    from pydicom import Dataset

    if not scan.is_dicom:
        return Dataset()
    return read_dataset(scan.planes[len(scan.planes) // 2].file)


def _is_screen_capture(scan: Scan, header: Callable[[], Dataset]) -> bool:
    """A picture with text in its pixels, which a workstation made of a scan."""
    return bool(scan.burned_in) and (
        _holds(header(), "ImageType", ("SECONDARY", "DERIVED"))
        or _holds(header(), "SOPClassUID", (_SECONDARY_CAPTURE,))
    )


def _holds(header: Dataset, name: str, condition: tuple[object, ...]) -> bool:
    """Whether any value of an attribute meets a condition. An Enhanced file nests most of them."""
    tag = _tag(name)
    element = header.get(tag) or next((one for one in header.iterall() if one.tag == tag), None)
    values = [] if not element or element.is_empty else element.value
    for value in values if not element or element.VM != 1 else [values]:
        text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
        low, high = condition[0], condition[-1]
        if isinstance(low, float) and isinstance(high, float):
            with suppress(ValueError):
                if low <= float(text) <= high:
                    return True
        elif matches(text, tuple(map(str, condition))):
            return True
    return False


def _includes(name: object, wide: tuple[object, ...], narrow: tuple[object, ...]) -> bool:
    match wide, narrow:
        case (float(low), float(high)), (float(lowest), float(highest)):
            return low <= lowest and highest <= high
    if name in ("plane", "sender", "called") or not isinstance(wide[0], type(narrow[0])):
        return set(narrow) <= set(wide)
    return all(matches(str(text), tuple(map(str, wide))) for text in narrow)
