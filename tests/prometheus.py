"""A real Prometheus with deploy/'s own settings and rules. Use it only inside a namespace."""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from tests.runs import wait_for

DEPLOY = Path(__file__).parents[1] / "deploy"
ADDRESS = "127.0.0.1:9090"


class Prometheus:
    """Scrapes the service's `port` twice a second, and ends with the namespace."""

    def __init__(self, program, folder, port):
        settings = shutil.copytree(DEPLOY / "prometheus", folder) / "prometheus.yml"
        text = settings.read_text().replace("quietct:9464", f"127.0.0.1:{port}")
        settings.write_text(text.replace("15s", "500ms"))
        command = [program, "--config.file", settings, "--web.listen-address", ADDRESS]
        with (folder / "log").open("w") as log:
            subprocess.Popen([*command, "--storage.tsdb.path", folder / "data"], stderr=log)
        wait_for(self._has_scraped)

    def get(self, path, **parameters):
        url = f"http://{ADDRESS}/api/v1/{path}?{urlencode(parameters)}"
        with build_opener(ProxyHandler({})).open(url) as answer:
            return json.load(answer)["data"]

    def values(self, query):
        """The value of each series that a query gives now."""
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]

    def _has_scraped(self):
        with suppress(OSError):
            return self.values("up == 1")
