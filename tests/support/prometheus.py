"""A real Prometheus with the shipped configuration, sped up and aimed at local workers."""

import json
import subprocess
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from urllib.parse import urlencode

import yaml

from tests.support.deploy import DEPLOY
from tests.support.programs import program
from tests.support.waiting import eventually, free_port


@contextmanager
def prometheus(folder, targets):
    """Yields `ask(path, **parameters)`, which gives the data of an answer from its API."""
    settings = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    settings["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
    settings["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in settings["rule_files"]]
    (job,) = settings["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": targets}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    address = f"127.0.0.1:{free_port()}"

    def get(path):
        with closing(HTTPConnection(address, timeout=30)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read()

    def ready():
        assert server.poll() is None, (folder / "log").read_text()
        with suppress(ConnectionError):
            return get("/-/ready")[0] == 200

    def ask(path, **parameters):
        status, body = get(f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, (parameters, body)
        return json.loads(body)["data"]

    command = [
        program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stderr=log)
    try:
        eventually(ready)
        yield ask
    finally:
        server.kill()
        server.wait()
