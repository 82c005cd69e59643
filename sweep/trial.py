"""One trial: rocmpin locks a library beside a JAX, the lock is installed, and the library's job runs."""

from __future__ import annotations

import hashlib
import inspect
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import jobs
from packaging.requirements import Requirement

import rocmpin

# Each JAX release that has a ROCm set on the default index, with a ROCm that the set fits.
SETS = {
    "0.4.35": "6.0",
    "0.5.0": "6.3",
    "0.6.0": "7.0",
    "0.7.1": "7.1",
    "0.9.1": "7.2",
    "0.9.2": "7.2",
    "0.10.0": "7.2",
    "0.10.1": "7.2",
    "0.10.2": "7.2",
    "0.11.0": "7.13",
    "0.11.1": "7.13",
    "0.11.2": "7.14",
    "0.12.0": "7.14",
}
ANY_ROCM = "7.2"
VENDORS_SOURCES = ("radeon", "jax-releases", "github-rocm-jax", "github-jax", "github-jax-old")
GPU_WHEEL = re.compile(r"jax-rocm\d+-(plugin|pjrt)")
EXCEPTION_LINE = re.compile(r"^[\w.]*(?:Error|Exception)\b.*", re.MULTILINE)
JOB_SECONDS = 300


@dataclass(frozen=True)
class Outcome:
    library: str
    pins: dict[str, str]
    """Empty if rocmpin refused."""
    error: str
    """Empty if the job ran."""
    log: str = ""

    def __str__(self) -> str:
        return f"{self.library} {self.pins.get(self.library, 'refused')}: {self.error or 'runs'}"


@dataclass(frozen=True)
class Bench:
    """Runs trials, and keeps their wheels and outcomes in a directory, so that an equal lock is never run twice."""

    directory: Path
    python: str
    uv: str
    settings: rocmpin.Settings

    def attempt(self, jax: str, requirement: str, beside: Sequence[str] = ()) -> Outcome:
        library = Requirement(requirement).name
        wanted = rocmpin.Wanted([f"jax=={jax}", requirement, *beside])
        report = rocmpin.lock_requirements(wanted, self._settings_for(jax))
        if report.refusal:
            return Outcome(library, {}, "; ".join(finding.message for finding in report.findings))
        return self._outcome(library, [package for package in report.packages if not GPU_WHEEL.fullmatch(package.name)])

    def _settings_for(self, jax: str) -> rocmpin.Settings:
        """A JAX with no set is locked for the CPU. It serves to find the release in which a fault begins."""
        settings = replace(self.settings, skip_source=VENDORS_SOURCES)
        return replace(settings, rocm=SETS[jax]) if jax in SETS else replace(settings, rocm=ANY_ROCM, cpu=["jax"])

    def _outcome(self, library: str, packages: list[rocmpin.Distribution]) -> Outcome:
        pins = {package.name: str(package.version) for package in packages}
        identity = [inspect.getsource(jobs.JOBS[library]), self.settings.python_version, sorted(pins.items())]
        record = self.directory / "outcomes" / f"{hashlib.sha256(json.dumps(identity).encode()).hexdigest()}.json"
        if record.exists():
            return Outcome(**json.loads(record.read_text()))
        outcome = Outcome(library, pins, *self._run_job(library, [self._installed(package) for package in packages]))
        record.parent.mkdir(parents=True, exist_ok=True)
        draft = record.with_suffix(".part")
        draft.write_text(json.dumps(asdict(outcome)))
        draft.replace(record)
        return outcome

    def _installed(self, package: rocmpin.Distribution) -> Path:
        """Each wheel has a directory of its own, so that its bytecode serves every environment that it is part of."""
        home = self.directory / f"python{self.settings.python_version}" / f"{package.name}-{package.version}"
        if not home.exists():
            draft = home.with_name(f"{home.name}.part")
            wheel = f"{package.name} @ {package.url} --hash=sha256:{package.sha256}"
            install = [self.uv, "pip", "install", "--quiet", "--no-deps", "--link-mode=hardlink", "-r", "-"]
            subprocess.run([*install, "--python", self.python, "--target", draft], input=wheel, text=True, check=True)
            draft.rename(home)
        return home

    def _run_job(self, library: str, homes: list[Path]) -> tuple[str, str]:
        """The job's error line and its log. With -S, nothing that is installed in that Python takes part."""
        with tempfile.TemporaryDirectory() as scratch:
            variables = {"HOME": scratch, "JAX_PLATFORMS": "cpu"}
            command = [self.python, "-S", jobs.__file__, library, *homes]
            try:
                ran = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=JOB_SECONDS)
            except subprocess.TimeoutExpired:
                sys.exit(f"error: the job of {library} did not end within {JOB_SECONDS} seconds")
        if ran.returncode == 0:
            return "", ""
        exceptions = EXCEPTION_LINE.findall(ran.stderr)
        return exceptions[-1] if exceptions else f"exit code {ran.returncode}", ran.stderr
