"""`quietct qa`: a method measured as a physicist would."""

import re
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import click

from quietct.errors import InputError
from quietct.methods import DEFAULT, NAMES
from quietct_actors.cli.assignments import set_option
from quietct_actors.cli.selection import hint_options, selection_options

if TYPE_CHECKING:
    from quietct.sources.scan import Scan
    from quietct.sources.selection import Selection

JSON_VERSION = 1


def _name_paths(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """A path with no name is shown by its place among them, since folders may name patients."""
    paths = {}
    for number, text in enumerate(given, 1):
        name, equals, path = text.partition("=")
        if not equals or Path(text).exists():
            name, path = f"Other {number}" if given[1:] else "Other", text
        if not name or name in paths or re.fullmatch(r"Before|(\w+, s|S)trength [\d.]+", name):
            raise click.BadParameter(f"{text!r} needs another NAME")
        paths[name] = path
    return paths


@click.command(short_help="Measure a method on a phantom, or on added lesions.")
@click.argument("source", metavar="INPUT")
@click.option(
    "--method",
    "methods",
    type=click.Choice(NAMES),
    multiple=True,
    default=[DEFAULT],
    show_default=True,
    help="The method to measure. Repeat it to compare several.",
)
@click.option(
    "--strength",
    "strengths",
    type=float,
    multiple=True,
    help="The strength to measure. Repeat it to compare several.  [default: 1]",
)
@set_option
@click.option(
    "--other",
    "others",
    multiple=True,
    metavar="[NAME=]PATH",
    callback=_name_paths,
    help="What another tool made of the phantom or, with --insert, of the scans that "
    "--write-scans wrote. Repeatable.",
)
@click.option("--insert", is_flag=True, help="Add lesions to a patient scan, and see what is kept.")
@click.option(
    "--diameter",
    "diameters_mm",
    type=click.FloatRange(0.5, 50),
    multiple=True,
    metavar="MM",
    help="The lesions' diameter. Repeatable.  [default: 3, 5 and 10]",
)
@click.option(
    "--contrast",
    "contrasts_hu",
    type=click.FloatRange(-2000, 5000),
    multiple=True,
    metavar="HU",
    help="The lesions' contrast. Repeatable.  [default: -25, 100 and 300]",
)
@click.option(
    "--tissue",
    type=click.Choice(["soft", "liver", "lung", "bone"]),
    help="Where the lesions go.  [default: soft]",
)
@click.option(
    "--write-scans",
    "scans_folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also write the scans with and without lesions, for another tool to denoise.",
)
@click.option(
    "--write-as",
    "ending",
    type=click.Choice(["nii.gz", "nii", "mha", "nrrd", "tif", "dicom"]),
    default="nii.gz",
    show_default=True,
    help="The format of those scans.",
)
@selection_options
@hint_options
@click.option(
    "-o",
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The folder for the pages.  [default: the working folder]",
)
@click.option("--json", "as_json", is_flag=True, help="Print every figure and curve as JSON.")
def qa(
    source: str,
    methods: tuple[str, ...],
    strengths: tuple[float, ...],
    settings: dict[str, str],
    others: dict[str, str],
    insert: bool,
    diameters_mm: tuple[float, ...],
    contrasts_hu: tuple[float, ...],
    tissue: str | None,
    scans_folder: Path | None,
    ending: str,
    selection: Selection,
    out: Path,
    as_json: bool,
) -> None:
    """Measure noise, sharpness and detectability on a phantom scan, before and after.

    With --insert, measure on a patient scan how much of an object's contrast is kept, by its size
    and visibility, and what becomes of the noise.
    """
    from hashlib import sha256

    from pydantic_core import to_json

    from quietct.pages.qa import write_index, write_page
    from quietct.parallel import one_blas_thread
    from quietct.quality.cases import find_scans
    from quietct.quality.qa.insertion import InsertionStudy, study_insertion
    from quietct.quality.qa.other_tools import results_in, series_like, write_scans
    from quietct.quality.qa.phantom import PhantomStudy, study_phantom
    from quietct.quality.qa.runs import choose_variants
    from quietct.quality.qa.trial import Kind, Trial
    from quietct.sources.discovery import discover

    if not insert and (diameters_mm or contrasts_hu or tissue or scans_folder):
        raise click.UsageError("--diameter, --contrast, --tissue and --write-scans need --insert")
    if not all(abs(value) >= 0.5 for value in diameters_mm + contrasts_hu):
        raise click.UsageError("a lesion needs a diameter, and a contrast that is not 0")
    asked_kinds = product(diameters_mm or (3, 5, 10), contrasts_hu or (-25, 100, 300))
    kinds = sorted({Kind(*kind) for kind in asked_kinds})
    variants = choose_variants(methods, strengths, settings)
    method = ", ".join(dict.fromkeys(methods))
    compared = ", ".join([" ".join([method, *map("=".join, settings.items())]), *others])
    asked = repr((variants, others, insert and (kinds, tissue)))
    series = {} if insert else {n: find_scans(path, selection.hints) for n, path in others.items()}

    def study_of(scan: Scan) -> PhantomStudy | InsertionStudy:
        if not insert:
            return study_phantom(scan, variants, series_like(scan, series))
        trial = Trial.plan(scan, kinds, tissue or "soft")
        if scans_folder:
            for written in write_scans(trial, scans_folder, ending, scan.burned_in):
                click.echo(f"Wrote {written}", err=True)
        tools = {name: results_in(Path(path), trial) for name, path in others.items()}
        return study_insertion(scan, trial, kinds, variants, tools, scan.burned_in)

    found = discover([source], selection)
    # The other tools' series may lie in INPUT too.
    theirs = {scan.identity for scans in series.values() for scan in scans}
    scans = [scan for scan in found.scans if scan.identity not in theirs] or found.scans
    measured, failed = [], [{"source": f.source, "reason": f.reason} for f in found.failed]
    for scan in scans:
        try:
            with one_blas_thread():
                study = study_of(scan)
        except InputError as error:
            failed.append({"source": scan.source, "reason": str(error)})
            continue
        digest = sha256((scan.identity + asked).encode()).hexdigest()[:10]
        page = out / f"qa-{scan.series.number or 0}-{digest}.html"
        write_page(page, study, scan, compared)
        about = {"source": scan.source, "series_uid": scan.series.series_uid, "page": str(page)}
        measured.append(about | study.as_dict())
        if not as_json:
            click.echo(f"{scan.source}: {page}\n{study.summary()}")
    for failure in failed:
        click.echo(f"Error: {failure['source']}: {failure['reason']}", err=True)
    if not measured and not failed:
        raise InputError(f"there is no CT scan in {source}: `quietct inspect` says what is there")
    if as_json:
        chosen = {name: variant.settings for name, variant in variants.items()}
        whole = {"version": JSON_VERSION, "method": method, "settings": chosen}
        whole |= {"scans": measured, "failed": failed}
        click.echo(to_json(whole, inf_nan_mode="null", fallback=lambda array: array.tolist()))
    if measured:
        click.echo(f"All pages: {write_index(out)}", err=True)
    if failed:
        raise SystemExit(1 if measured else 2)
