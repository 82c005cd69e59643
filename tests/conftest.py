import io
import json
import os
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rocmpin.cli import main
from rocmpin.network import transport
from support.hosts import Env
from support.replica import Replica
from support.server import Index

GUARD = Path(__file__).parent / "support/guard"
CLOSED_PORT = "http://127.0.0.1:9"
runpy.run_path(str(GUARD / "sitecustomize.py"))
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """Nothing of the machine's ROCm, pip settings or network gets into a test."""
    live = request.node.get_closest_marker("live") or request.node.get_closest_marker("rocm")
    dropped = (
        "ROCM",
        "HIP_",
        "HSA_",
        "LLVM_",
        "XLA_",
        "CRAY_",
        "EBROOT",
        "CONDA_",
        "VIRTUAL_ENV",
        "LD_",
        "UV_",
        "CUDA_",
        "ROCR_",
    )
    dropped += () if live else ("PIP_", "SSL_", "REQUESTS_CA", "CURL_CA", "NETRC", "XDG_")
    for name in list(os.environ):
        if name.startswith(dropped) or (name.upper().endswith("_PROXY") and not live):
            monkeypatch.delenv(name)
    variables = {
        "ROCMPIN_CACHE_DIR": tmp_path / "cache",
        "ROCMPIN_SYSROOT": tmp_path / "host",
        "UV_CACHE_DIR": tmp_path / "uv-cache",
    }
    if live:
        variables = {"TEST_IS_LIVE": 1, "ROCMPIN_CACHE_DIR": request.config.cache.mkdir("live")}
    else:
        # uv is no Python, and pip may run isolated, so for those the guard is a proxy that nothing listens on.
        variables |= {"HTTP_PROXY": CLOSED_PORT, "HTTPS_PROXY": CLOSED_PORT, "NO_PROXY": "127.0.0.1,localhost"}
        variables |= {"PYTHONPATH": GUARD, "HOME": tmp_path / "home", "UV_NO_CONFIG": 1, "UV_PYTHON_DOWNLOADS": "never"}
        variables |= {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{CLOSED_PORT}/simple",
            "PIP_DISABLE_PIP_VERSION_CHECK": 1,
        }
        monkeypatch.setenv("PATH", os.pathsep.join(p for p in os.environ["PATH"].split(os.pathsep) if "rocm/" not in p))
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(transport, "_FIRST_PAUSE", 0.005)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.out)

    @property
    def versions(self):
        return {package["name"]: package["version"] for package in self.json["packages"]}

    def rules(self, *severities):
        return {
            finding["rule"] for finding in self.json["findings"] if not severities or finding["severity"] in severities
        }

    def finding(self, rule):
        return next(finding for finding in self.json["findings"] if finding["rule"] == rule)


@pytest.fixture
def rocmpin(capsys, monkeypatch):
    """Runs a command line in this process. A string argument is split at spaces."""

    def call(line, *arguments, stdin=b""):
        monkeypatch.setattr(
            sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
        )
        # As in a new process, no token is known from an earlier command.
        monkeypatch.setattr("rocmpin.urls._stand_ins", {})
        monkeypatch.setattr("rocmpin.urls._known_tokens", {})
        capsys.readouterr()
        try:
            status = main([*line.split(), *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture
def index(monkeypatch):
    server = Index()
    monkeypatch.setenv("PIP_INDEX_URL", server.simple)
    yield server
    server.close()


@pytest.fixture(scope="session")
def shared_replica():
    server = Replica()
    yield server
    server.close()


@pytest.fixture
def replica(shared_replica, monkeypatch):
    shared_replica.reset()
    monkeypatch.setenv("PIP_INDEX_URL", shared_replica.simple)
    monkeypatch.setenv("ROCMPIN_MIRROR", " ".join(shared_replica.mirrors))
    return shared_replica


@pytest.fixture
def env(tmp_path):
    return Env(tmp_path / "work/.venv")


@pytest.fixture
def sysroot(tmp_path):
    return tmp_path / "host"
