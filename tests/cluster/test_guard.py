"""A private Ray stays on this machine. These run where nothing could leave it anyway."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.archives import write_archive
from tests.namespace import isolated
from tests.runs import ON_RAY, Run, Snag, processes

pytestmark = pytest.mark.slow
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def in_private_ray(code, under=()):
    script = (
        "import json, os\nfrom quietct_actors.cluster.connection import Cluster, connect\n"
        "from quietct_actors.cluster.worker import load\n"
        "def home(method): load(method); return os.environ['HOME']\n"
        f"with connect(Cluster()) as workers:\n    import ray\n    found = {code}\n"
        "print(json.dumps(found))"
    )
    ended = subprocess.run(
        [*under, sys.executable, "-c", script], stdout=subprocess.PIPE, check=True
    )
    return json.loads(ended.stdout)


@isolated
def test_ray_listens_on_loopback_alone_and_calls_nobody(tmp_path, program):
    write_archive(tmp_path / "in", scans=1)
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    trace = [program("strace", "strace"), "-f", "--seccomp-bpf", "-e", calls, "-o", "trace"]
    run = Run(tmp_path, *ON_RAY, "--metrics-port", 9100, under=trace)
    worker = Snag(run, 1, max((tmp_path / "in" / "1").iterdir())).catch()

    listening = [s.laddr.ip for s in psutil.net_connections() if s.status == psutil.CONN_LISTEN]
    assert len(listening) >= 5
    assert set(listening) <= LOOPBACK
    for process in (*processes("raylet"), *processes("gcs_server")):
        settings = process.environ()
        assert (settings["RAY_AUTH_MODE"], len(settings["RAY_AUTH_TOKEN"])) == ("token", 64)
        assert settings["RAY_AUTH_TOKEN"] not in " ".join(process.cmdline())
        home = Path(settings["HOME"])
        assert home.stat().st_mode & 0o777 == 0o700
        assert (home / "ray_bootstrap_config.yaml").exists()

    worker.kill()
    run.finish()
    assert not home.exists()
    addresses = r'(?:connect|send\w+)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    called = set(re.findall(addresses, (tmp_path / "trace").read_text()))
    assert called
    assert called <= LOOPBACK


@isolated
def test_workers_follow_affinity_and_get_their_home_back():
    core = min(os.sched_getaffinity(0))
    code = "[workers.cores, ray.get(ray.remote(lambda: home('tv')).remote())]"
    assert in_private_ray(code, ["taskset", "-c", str(core)]) == [1, str(Path.home())]


@isolated
def test_workers_follow_a_containers_limits():
    limits = Path("/sys/fs/cgroup")
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", limits], check=True)
    script = (
        "from quietct_actors.cluster.private_ray import usable_resources as usable\n"
        "print(usable(None)[0], usable(8)[0])"
    )
    (limits / "cpu.max").write_text("100000 100000\n")
    (limits / "memory.max").write_text(f"{3 * 2**30}\n")
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1", "2"]
