"""`quietct demo`."""

from pathlib import Path

import click

from quietct.errors import InputError

SLICES = 16


@click.command()
@click.argument(
    "folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default="demo"
)
def demo(folder: Path) -> None:
    """Simulate a low-dose scan, denoise it, and score the result. DIR is ./demo by default."""
    from quietct_actors.cli.lifetime import stoppable

    with stoppable():
        from quietct.engine.job import Recipe
        from quietct.outputs.paths import ResultPaths
        from quietct.outputs.result import Result
        from quietct.pages.pictures import triptych
        from quietct.phantom.dicom import write_series
        from quietct.phantom.simulation import simulate
        from quietct.quality.scores import score
        from quietct_actors.cli.batch import run_batch
        from quietct_actors.cluster.connection import Cluster

        click.echo(f"Simulating {SLICES} slices at quarter dose", err=True)
        scan, source = simulate(SLICES, overlap=True), folder / "simulated-scan"
        try:
            write_series(source, scan.noisy, scan.spacing_mm, SliceThickness=scan.thickness_mm)
        except OSError as error:
            raise InputError(f"cannot write to {folder} ({error}): choose another DIR") from error
        ended = run_batch([source], folder / "results", Recipe.parse(), Cluster("local"))
    if ended.failed:
        raise SystemExit(1)

    result = Result(ended.results[0])
    denoised, _ = result.read(range(SLICES))
    click.echo("Against the noise-free body, in the window of -160 to 240 HU:")
    for name, hu in {"before": scan.noisy, "after": denoised}.items():
        scores = score(hu, scan.clean)
        click.echo(f"  {name:<6}  PSNR {scores.psnr:.1f} dB  SSIM {scores.ssim:.3f}")
    picture = folder / "before-after-removed.png"
    picture.write_bytes(triptych(scan.noisy[SLICES // 2], denoised[SLICES // 2]))
    click.echo(f"Picture: {picture}")
    click.echo(f"Report:  {ResultPaths(result.path.parent, result.name).report}")
