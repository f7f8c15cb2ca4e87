"""Writing a finished result's report and thumbnail beside it."""

from upath import UPath

from quietct.outputs.companions import Companions
from quietct.outputs.result import Result
from quietct.quality.pictures import thumbnail
from quietct.sources.scan import Scan
from quietct.storage import make_folder, write_file


def write_report(scan: Scan, result: Result) -> UPath:
    # Plots and templates are loaded only by the process that draws them.
    from quietct.quality.report import Evidence, render_report

    evidence = Evidence(
        name=result.name,
        before=scan,
        after=result,
        model=result.model(),
        measures=result.measures(),
        timings_s=result.manifest.seconds,
        description=scan.series.title,
        kernel=scan.series.kernel,
        burned_in=scan.burned_in,
    )
    file = Companions(result.path.parent, result.name).report
    write_file(file, render_report(evidence).encode(errors="replace"))
    return file


def write_thumbnail(scan: Scan, result: Result) -> None:
    if picture := thumbnail(result, scan.burned_in):
        file = Companions(result.path.parent, result.name).thumbnail
        make_folder(file.parent)
        write_file(file, picture)
