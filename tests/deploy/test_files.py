"""Each file in deploy/, checked by the program that reads it wherever that can be had."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from quietct_actors.cli.commands.denoise import denoise
from quietct_actors.service.settings_file import load_settings
from tests.prometheus import DEPLOY

ALERT_CASES = Path(__file__).with_name("alert_cases.yml")
UNIT = DEPLOY / "systemd" / "quietct.service"
KUBERNETES = "1.32"


def manifests(name):
    return list(yaml.safe_load_all((DEPLOY / "kuberay" / f"{name}.yaml").read_text()))


def test_each_alert_fires_at_its_time_and_says_what_to_do(program):
    promtool = program("promtool", "prometheus")
    subprocess.run([promtool, "check", "config", DEPLOY / "prometheus/prometheus.yml"], check=True)
    subprocess.run([promtool, "test", "rules", ALERT_CASES], check=True)
    (group,) = yaml.safe_load((DEPLOY / "prometheus" / "alerts.yml").read_text())["groups"]
    tested = re.findall(r'alertname="(\w+)"', ALERT_CASES.read_text())
    assert [rule["alert"] for rule in group["rules"]] == tested
    assert all(rule["annotations"]["action"] for rule in group["rules"])


def test_systemd_accepts_the_unit_and_finds_it_hardened(program, tmp_path):
    analyze, unit = program("systemd-analyze", "systemd"), tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/quietct", sys.prefix))
    verified = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")
    subprocess.run([analyze, "security", "--offline=true", "--threshold=20", unit], check=True)
    settings = load_settings(UNIT.with_name("quietct.toml"), {})
    assert settings.out.startswith("/var/lib/quietct/")
    assert settings.metrics_host == "127.0.0.1"


def test_compose_publishes_dicom_alone_and_needs_a_password(program):
    config = [program("docker-compose", "docker-compose"), "-f", DEPLOY / "compose.yaml", "config"]
    refused = subprocess.run(config, env=os.environ | {"GRAFANA_PASSWORD": ""}, capture_output=True)
    assert b"choose a password" in refused.stderr
    shown = subprocess.check_output(
        [*config, "--format=json"], env=os.environ | {"GRAFANA_PASSWORD": "secret"}
    )
    services = json.loads(shown)["services"].values()
    mounts = [m for service in services for m in service["volumes"] if m["type"] == "bind"]
    assert all(Path(mount["source"]).exists() and mount["read_only"] for mount in mounts)
    ports = [port for service in services for port in service["ports"]]
    settings = load_settings(DEPLOY / "quietct.toml", {})
    assert [p["target"] for p in ports if p.get("host_ip") != "127.0.0.1"] == [settings.listen.port]
    assert f"quietct:{settings.metrics_port}" in (DEPLOY / "prometheus/prometheus.yml").read_text()


@pytest.mark.parametrize("name", ["archive", "service"])
def test_manifests_and_their_pods_fit_the_kubernetes_schemas(name):
    (ray,) = (one for one in manifests(name) if one["apiVersion"] == "ray.io/v1")
    cluster = ray["spec"].get("rayClusterSpec", ray["spec"])
    assert cluster["authOptions"]["mode"] == "token"
    assert version("ray").split(".")[:2] == cluster["rayVersion"].split(".")[:2]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", **group["template"]} for group in groups]
    for resource in (*pods, *(one for one in manifests(name) if one != ray)):
        kubernetes_validate.validate(resource, KUBERNETES, strict=True)
    for pod in (pod["spec"] for pod in pods):
        mounted = {mount["name"] for one in pod["containers"] for mount in one["volumeMounts"]}
        assert mounted == {volume["name"] for volume in pod["volumes"]}


def test_manifests_hold_commands_and_settings_that_quietct_takes(tmp_path):
    (job,), (settings, cluster, *_) = manifests("archive"), manifests("service")
    name, command, *arguments = shlex.split(job["spec"]["entrypoint"])
    assert (name, command) == ("quietct", "denoise")
    assert denoise.make_context(command, arguments).params["out"].startswith("/var/lib/quietct/")
    (file := tmp_path / "quietct.toml").write_text(settings["data"]["quietct.toml"])
    loaded = load_settings(file, {})
    _, service = cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"]
    ports = [port["containerPort"] for port in service["ports"]]
    assert ports == [loaded.listen.port, loaded.metrics_port]
