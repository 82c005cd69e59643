"""Import a framework in a subprocess and ask it for its devices. Only `doctor --probe` does this."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rocmpin.matrix import Family

logger = logging.getLogger(__name__)

# A framework may print anything while it loads, so the answer has a line of its own that starts with this.
_MARK = "rocmpin-probe:"
_FRAME = """
import json
facts = {{}}
try:
{body}
except BaseException as error:
    facts["error"] = "%s: %s" % (type(error).__name__, error)
print("\\n{mark}" + json.dumps(facts))
"""
_SCRIPTS = {
    "jax": """
    import jax
    from jaxlib import gpu_triton
    facts["triton"] = getattr(gpu_triton, "_hip_triton", None) is not None
    facts["devices"] = ["%s: %s" % (device.platform, device.device_kind) for device in jax.devices()]
""",
    "torch": """
    import importlib.util, torch
    facts["devices"] = ["gpu: " + torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    facts["triton"] = False
    if importlib.util.find_spec("triton"):
        import triton.language
        facts["triton"] = True
""",
}
# For any other family. The name is quoted, so that an overlay cannot put code in its place.
_IMPORT_ONLY = """
    import importlib
    importlib.import_module({module!a})
"""


class Probe(NamedTuple):
    """What a framework answered, as far as its script got."""

    facts: Mapping[str, Any]
    """As the script printed them, fit for JSON."""

    @property
    def error(self) -> str | None:
        return self.facts.get("error")

    @property
    def devices(self) -> Sequence[str] | None:
        """Each as `platform: model`. None if they were not asked for."""
        return self.facts.get("devices")

    @property
    def triton_loads(self) -> bool | None:
        """None if that was not tried."""
        return self.facts.get("triton")

    @property
    def sees_no_gpu(self) -> bool:
        return self.devices is not None and all(device.startswith("cpu") for device in self.devices)


def probe(executable: Path, family: Family, variables: Mapping[str, str], seconds: float) -> Probe:
    """A crash or a hang is an answer too, with only an `error`."""
    body = _SCRIPTS.get(family.name) or _IMPORT_ONLY.format(module=family.module)
    script = _FRAME.format(body=body.strip("\n"), mark=_MARK)
    logger.debug("running %s to import %s, for at most %g seconds", executable, family.module, seconds)
    try:
        done = _run(executable, script, variables, seconds)
    except subprocess.TimeoutExpired:
        logger.debug("the probe of %s ran out of time", family.name)
        return Probe({"error": f"it did not finish within {seconds:g} seconds"})
    logger.debug("the probe of %s ended with status %d", family.name, done.returncode)
    if _MARK not in done.stdout:
        return Probe({"error": f"Python ended with status {done.returncode}: {done.stderr.strip()[-300:]}"})
    answer = done.stdout.rpartition(_MARK)[2].partition("\n")[0]
    return Probe(json.loads(answer))


def _run(
    executable: Path, script: str, variables: Mapping[str, str], seconds: float
) -> subprocess.CompletedProcess[str]:
    """Unlike `subprocess.run`, this also ends the processes that the script started, which may hold the GPU."""
    with subprocess.Popen(
        [str(executable), "-c", script],
        env=variables,
        cwd=executable.parent,  # a file in the user's folder could stand in for the framework
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=seconds)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
