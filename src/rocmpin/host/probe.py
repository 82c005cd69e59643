"""Import a framework in a subprocess and ask it for its devices. Only `doctor --probe` does this."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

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
_BODIES = {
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


def probe(executable: Path, family: str, variables: Mapping[str, str], seconds: float) -> dict[str, Any]:
    """`devices`, `triton` (whether its module loads) and `error`, as far as it got."""
    script = _FRAME.format(body=_BODIES[family].strip("\n"), mark=_MARK)
    with subprocess.Popen(
        [str(executable), "-c", script],
        env=variables,
        cwd=executable.parent,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, log = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            return {"error": f"it did not finish within {seconds:g} seconds"}
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if _MARK not in output:
        return {"error": f"Python ended with status {process.returncode}: {log.strip()[-300:]}"}
    facts: dict[str, Any] = json.loads(output.rpartition(_MARK)[2].partition("\n")[0])
    return facts
