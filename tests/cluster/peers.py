"""A Ray cluster and an S3 server, as a user would run them. Use these only inside a namespace."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import s3fs

from tests.runs import wait_for

RAY = str(Path(sys.executable).with_name("ray"))
ADDRESS = "127.0.0.1:6379"
S3_URL = "http://127.0.0.1:8333"
# What Ray's own `cluster_utils` does to add a node. `ray start` adds none to a loopback cluster.
_NODE = f"""
import signal
from ray._private.node import Node
from ray._private.parameter import RayParams

Node(RayParams(
    gcs_address="{ADDRESS}", node_ip_address="127.0.0.1", node_manager_port=0, num_cpus=1,
    object_store_memory=10**8, memory=2**32, include_log_monitor=False,
    dashboard_agent_listen_port=None,
))
print("joined", flush=True)
signal.pause()
"""


def guarded_environment(home):
    """What keeps a Ray that is started by hand on loopback, and silent."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | {
        "HOME": str(home),
        "PATH": f"{Path(RAY).parent}{os.pathsep}{os.environ['PATH']}",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled:",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }


class RayCluster:
    """Its processes end with the namespace."""

    def __init__(self, head_cores, job_server=False):
        self._home = tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True)
        # Ray's files, which its processes write to the last, then also end with the namespace.
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "mode=700", "tmpfs", self._home.name], check=True
        )
        self.home = Path(self._home.name)
        self.env = guarded_environment(self.home) | {
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_initial_delay_ms": "0",
        }
        options = (
            f"--head --node-ip-address=127.0.0.1 --temp-dir={self.home} --num-cpus={head_cores} "
            f"--include-dashboard={job_server} --object-store-memory={10**8} --memory={2**32}"
        )
        subprocess.run([RAY, "start", *options.split()], env=self.env, check=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.home], check=True)
        self._home.cleanup()

    def add_node(self, hidden=(), env=None):
        """A node with one core, to which the folders `hidden` and Ray's own look empty."""
        mounts = "".join(f"mount -t tmpfs tmpfs {folder} && " for folder in (self.home, *hidden))
        apart = f'{mounts} echo {{}} > ~/ray_bootstrap_config.yaml && cd / && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", apart, "sh", sys.executable, "-c", _NODE]
        earlier = _raylets()
        node = subprocess.Popen(command, env=self.env | (env or {}), stdout=subprocess.PIPE)
        assert node.stdout.readline() == b"joined\n"
        (raylet,) = _raylets() - earlier
        return raylet


def _raylets():
    return {
        process for process in psutil.process_iter(["name"]) if process.info["name"] == "raylet"
    }


def start_s3(weed, folder, others=()):
    """Start SeaweedFS with the namespace's dummy credentials, and `others`; return a client."""
    keys = {
        "accessKey": os.environ["AWS_ACCESS_KEY_ID"],
        "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
    user = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    folder.mkdir()
    (folder / "s3.json").write_text(json.dumps({"identities": [user, *others]}))
    options = "-ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=32"
    s3 = "-s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3 -filer.localSocket=f"
    # It names sockets in /tmp after these ports, and tests that run side by side share /tmp.
    parts, first = ("master", "volume", "filer", "s3"), 20_000 + 4 * secrets.randbelow(3000)
    ports = [f"-{part}.port.grpc={port}" for port, part in enumerate(parts, first)]
    with (folder / "log").open("w") as log:
        command = [weed, "server", "-dir=.", *options.split(), *s3.split(), *ports]
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    wait_for(lambda: any(s.laddr.port == 8333 for s in psutil.net_connections()))
    os.environ["AWS_ENDPOINT_URL"] = S3_URL
    return s3fs.S3FileSystem(skip_instance_cache=True)
