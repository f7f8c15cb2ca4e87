"""`quietct qa`: a method measured as a physicist would."""

from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import click

from quietct.errors import InputError
from quietct.methods import DEFAULT, NAMES
from quietct_actors.cli.assignments import set_option
from quietct_actors.cli.selection import selection_options

if TYPE_CHECKING:
    from quietct.sources.selection import Selection

JSON_VERSION = 1


@click.command()
@click.argument("source", metavar="INPUT")
@click.option("--method", type=click.Choice(NAMES), default=DEFAULT, show_default=True)
@click.option(
    "--strength",
    "strengths",
    type=float,
    multiple=True,
    help="Repeat it to set several side by side.  [default: 1]",
)
@set_option
@click.option("--insert", is_flag=True, help="Add lesions to a patient scan, and see what is kept.")
@click.option(
    "--diameter",
    "diameters_mm",
    type=click.FloatRange(0.5, 50),
    multiple=True,
    metavar="MM",
    help="Of the lesions; may be repeated.  [default: 3, 5 and 10]",
)
@click.option(
    "--contrast",
    "contrasts_hu",
    type=click.FloatRange(-2000, 5000),
    multiple=True,
    metavar="HU",
    help="Of the lesions; may be repeated.  [default: -25, 100 and 300]",
)
@click.option(
    "--tissue",
    type=click.Choice(["soft", "liver", "lung", "bone"]),
    help="Where the lesions go.  [default: soft]",
)
@selection_options
@click.option(
    "-o",
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The folder for the pages.  [default: this one]",
)
@click.option("--json", "as_json", is_flag=True, help="Print every figure and curve as JSON.")
def qa(
    source: str,
    method: str,
    strengths: tuple[float, ...],
    settings: dict[str, str],
    insert: bool,
    diameters_mm: tuple[float, ...],
    contrasts_hu: tuple[float, ...],
    tissue: str | None,
    selection: "Selection",
    out: Path,
    as_json: bool,
) -> None:
    """Measure noise, sharpness and detectability on a phantom scan, before and after."""
    from hashlib import sha256

    from pydantic_core import to_json
    from threadpoolctl import threadpool_limits

    from quietct.methods import find_method
    from quietct.quality.qa.insertion import study_insertion
    from quietct.quality.qa.phantom import study_phantom
    from quietct.sources.discovery import discover

    if not insert and (diameters_mm or contrasts_hu or tissue):
        raise click.UsageError("--diameter, --contrast and --tissue need --insert")
    if not all(abs(value) >= 0.5 for value in diameters_mm + contrasts_hu):
        raise click.UsageError("a lesion needs a diameter, and a contrast that is not 0")
    kinds = sorted(set(product(diameters_mm or (3, 5, 10), contrasts_hu or (-25, 100, 300))))
    parse = find_method(method).settings.parse
    chosen = [parse(settings | {"strength": each}) for each in strengths] or [parse(settings)]
    variants = {f"Strength {each.strength:g}": each for each in chosen}
    asked = repr((method, chosen, insert and (kinds, tissue)))
    described = " ".join([method, *map("=".join, settings.items())])

    found = discover([source], selection)
    measured, failed = [], [{"source": f.source, "reason": f.reason} for f in found.failed]
    for scan in found.scans:
        try:
            with threadpool_limits(1):
                study = (
                    study_insertion(scan, method, variants, kinds, tissue or "soft", scan.burned_in)
                    if insert
                    else study_phantom(scan, method, variants, scan.burned_in)
                )
        except InputError as error:
            failed.append({"source": scan.source, "reason": str(error)})
            continue
        digest = sha256((scan.identity + asked).encode()).hexdigest()[:10]
        page = out / f"qa-{scan.series.number or 0}-{digest}.html"
        title = scan.series.title or f"Series {scan.series.number or 0}"
        _write(page, study.render(title, described))
        about = {"source": scan.source, "series_uid": scan.series.series_uid, "page": str(page)}
        measured.append(about | study.as_dict())
        if not as_json:
            click.echo(f"{scan.source}: {page}\n{study.summary()}")
    for failure in failed:
        click.echo(f"Error: {failure['source']}: {failure['reason']}", err=True)
    if not measured and not failed:
        raise InputError(f"there is no CT scan in {source}: `quietct inspect` says what is there")
    if as_json:
        whole = {"version": JSON_VERSION, "method": method, "settings": variants}
        whole |= {"scans": measured, "failed": failed}
        click.echo(to_json(whole, inf_nan_mode="null", fallback=lambda array: array.tolist()))
    if failed:
        raise SystemExit(1 if measured else 2)


def _write(page: Path, html: str) -> None:
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(html, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {page}: {error.strerror}. Choose another -o") from error
