"""What deploy/ expects of a running quietct."""

import json
import math
import re
import shutil
import subprocess
import sys

import pytest

from scripts.service_rig import Service, series
from tests import namespace
from tests.archives import stored_bits, write_archive
from tests.namespace import isolated
from tests.prometheus import DEPLOY, Prometheus
from tests.runs import Run
from tests.service.serving import Pacs, send

pytestmark = pytest.mark.slow


@isolated
def test_every_panel_and_alert_has_data_from_a_real_run(tmp_path, program):
    pacs, service = Pacs().start(), Service(tmp_path)
    service.configure(forward=pacs.address, settle=0.5)
    with service:
        server = program("prometheus", "prometheus")
        prometheus = Prometheus(server, tmp_path / "prometheus", service.metrics_port)
        send(service.port, series(tmp_path / "scan", side=128))
        service.until(
            lambda: prometheus.values('quietct_deliveries_total{outcome="delivered"} > 0')
        )

        dashboard = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            query = target["expr"].replace("$instance", ".+").replace("$__rate_interval", "5m")
            values = prometheus.values(query)
            assert values, query
            assert all(map(math.isfinite, values)), query
        (group,) = prometheus.get("rules")["groups"]
        for rule in group["rules"]:
            assert (rule["health"], rule["state"] == "firing") == ("ok", False), rule
            for selector in re.findall(r"(?:quietct_\w+|\bup)(?:\{.*?\})?", rule["query"]):
                assert prometheus.values(selector), rule
    pacs.stop()


def test_the_image_installs_and_runs_read_only_without_root(tmp_path):
    """No container engine is needed: the build stage's steps run here, with other paths."""
    source, prefix, home = tmp_path / "src", tmp_path / "opt", tmp_path / "home"
    _, build, _ = re.split(r"(?m)^FROM ", (DEPLOY / "Dockerfile").read_text())
    build = build.replace("/src", str(source)).replace("/opt/quietct", str(prefix))
    source.mkdir()
    for verb, step in re.findall(r"(?m)^(COPY|RUN) (.*)", build):
        if verb == "RUN":
            python = f'python() {{ "{sys.executable}" "$@"; }}'
            subprocess.run(f"{python}; {step}", shell=True, check=True, cwd=tmp_path)
        else:
            subprocess.run(["cp", "-r", *step.split()], check=True, cwd=DEPLOY.parent)
    shutil.rmtree(source)

    write_archive(tmp_path / "in", scans=2)
    home.mkdir()
    confined = (
        f"mount --bind -o ro {prefix} {prefix} && exec unshare --map-user=10001 --map-group=10001 "
        f"env -i HOME={home} PATH={prefix}/bin:/usr/bin:/bin quietct denoise in -o $0"
    )
    first, second = (
        subprocess.run(
            namespace.command("sh", "-c", confined, out), cwd=tmp_path, capture_output=True
        )
        for out in ("out", "again")
    )
    assert (first.returncode, second.returncode) == (0, 0), first.stderr
    assert (first.stderr.count(b"Compiling"), second.stderr.count(b"Compiling")) == (1, 0)
    assert list(home.glob(".cache/numba/**/*.nbc"))
    assert len(list(tmp_path.glob("out/*.ome.zarr/zarr.json"))) == 2
    assert stored_bits(tmp_path / "out") == stored_bits(tmp_path / "again")


@isolated
def test_the_unit_allows_every_system_call_of_a_run(tmp_path, program):
    def calls_in(group):
        listing = subprocess.check_output([analyze, "syscall-filter", group], text=True)
        names = re.findall(r"(?m)^    (@?\w[\w-]*)$", listing)
        return {call for name in names for call in (calls_in(name) if "@" in name else [name])}

    analyze, unit = program("systemd-analyze", "systemd"), DEPLOY / "systemd" / "quietct.service"
    (group,) = re.findall(r"SystemCallFilter=(.*)", unit.read_text())
    write_archive(tmp_path / "in", scans=1)
    trace = [program("strace", "strace"), "-f", "--summary-only", "-U", "name", "-o", "calls"]
    Run(tmp_path, "--dicom", under=trace).finish()
    made = set(re.findall(r"(?m)^(\w+) *$", (tmp_path / "calls").read_text()))
    assert "fsync" in made
    assert made - calls_in(group) == {"syscall", "total"}
