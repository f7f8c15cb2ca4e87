"""A stand-in for a scan's steps that answers at once, so that two workers can flood a driver."""

from quietct.quality.checks import Assessment


def all_steps(job, watch):
    for _ in range(0, job.scan.layout.shape[0], 16):
        with watch("denoise"):
            yield 16
    return job.key, Assessment(
        noise_before_hu=30, noise_after_hu=15, leak=0, shifts_hu={}, flags=()
    )
