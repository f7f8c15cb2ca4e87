"""The pages of `quietct qa`, and their index."""

from pathlib import Path

import pydantic
from bs4 import BeautifulSoup
from bs4.filter import SoupStrainer

from quietct.errors import InputError
from quietct.pages.pictures import WINDOWS_HU, data_url, windowed
from quietct.pages.plots import Plot, spectrum_plot
from quietct.pages.render import render_page
from quietct.quality.qa.insertion import Cell, InsertionStudy
from quietct.quality.qa.phantom import LEAST_CNR, TASK_DIAMETER_MM, PhantomStudy
from quietct.sources.scan import Scan

# Not index.html, since the folder may be the current one, or an OUT.
INDEX_NAME = "qa.html"
ENTRY_NAME = "quietct-qa"
WINDOWS = {"soft": "Soft tissue", "liver": "Soft tissue", "lung": "Lung", "bone": "Bone"}


class Entry(pydantic.BaseModel, frozen=True):
    """A page's line in the index. The page carries it, so the index covers earlier runs too."""

    kind: str
    title: str
    about: str
    compared: str


def write_page(file: Path, study: PhantomStudy | InsertionStudy, scan: Scan, compared: str) -> None:
    """`compared` names the methods and the other tools."""
    series, is_phantom = scan.series, isinstance(study, PhantomStudy)
    thickness = f"{scan.thickness_mm:.3g} mm" if scan.thickness_mm else ""
    number = f"Series {series.number or 0}"
    about = number, series.body_part, series.shown_kernel, thickness, series.date
    entry = Entry(
        kind="Phantom measures" if is_phantom else "Added lesions",
        title=(series.title or about[0]).encode(errors="replace").decode(),
        about=" · ".join(filter(None, about)).encode(errors="replace").decode(),
        compared=compared.encode(errors="replace").decode(),
    )
    name, context = _phantom(study) if isinstance(study, PhantomStudy) else _insertion(study)
    own = {"entry": entry, "entry_name": ENTRY_NAME, "index_name": INDEX_NAME, "study": study}
    _write(file, render_page(name, scripted=False, **own, **context))


def write_index(folder: Path) -> Path:
    """List every page of `qa` in the folder."""
    entries = {}
    for file in sorted(folder.glob("qa-*.html")):
        page = BeautifulSoup(file.read_bytes(), "html.parser", parse_only=SoupStrainer("meta"))
        if meta := page.select_one(f'[name="{ENTRY_NAME}"]'):
            entries[file.name] = Entry.model_validate_json(str(meta["content"]))
    index = folder / INDEX_NAME
    if index.exists() and " · quietct</title>".encode() not in index.read_bytes():
        raise InputError(f"{index} is not quietct's, and stays as it is. Choose another -o")
    _write(index, render_page("qa_index", scripted=False, entries=entries))
    return index


def _write(file: Path, html: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(html, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}. Choose another -o") from error


def _phantom(study: PhantomStudy) -> tuple[str, dict[str, object]]:
    level = study.readings["Before"].mean_hu
    return "phantom", {
        "picture": data_url(windowed(study.image, (level - 200, level + 200))),
        "spectrum_plot": spectrum_plot({name: r.spectrum for name, r in study.readings.items()}),
        "transfer_plots": [_transfer_plot(study, i) for i in range(len(study.survey.inserts))],
        "task_mm": TASK_DIAMETER_MM,
        "least_cnr": LEAST_CNR,
    }


def _transfer_plot(study: PhantomStudy, insert: int) -> Plot:
    transfers = {name: each.inserts[insert].transfer for name, each in study.readings.items()}
    keep = transfers["Before"].frequencies_per_mm <= 1.3 * transfers["Before"].falls_to(0.1)
    curves = {name: (t.frequencies_per_mm[keep], t.ttf[keep]) for name, t in transfers.items()}
    return Plot.of("Spatial frequency (1/mm)", "TTF (ratio)", curves)


def _insertion(study: InsertionStudy) -> tuple[str, dict[str, object]]:
    window, rows = WINDOWS_HU[WINDOWS[study.tissue]], study.chart.rows() if study.chart else []
    return "insertion", {
        "window": window,
        "rows": rows,
        "chart_plots": {
            name: _chart_plot(rows, name) for name in (rows[0][0].kept if rows else ())
        },
        "pictures": [
            {name: data_url(windowed(hu, window)) for name, hu in each.items()}
            for each in study.pictures
        ],
    }


def _chart_plot(rows: list[list[Cell]], name: str) -> Plot:
    spheres = [[cell for cell in row if not cell.length_mm] for row in rows]
    curves = {
        f"d\N{PRIME} {row[0].visibility:g}": (
            [cell.width_mm for cell in row],
            [max(100 * cell.mean_kept(name), 0) for cell in row],
        )
        for row in spheres
    }
    return Plot.of("Diameter (mm)", "Contrast kept (%)", curves, dots=curves, least_top=100)
