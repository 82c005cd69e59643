"""`doctor --report`: what ran on which GPU, for its owner to share, and for `matrix draft` to read.

It is made of numbers and of the matrix's own words. No message goes into it, as any may hold a name or a path.
"""

from __future__ import annotations

import datetime
import re
from typing import Any

import tomli_w

from rocmpin import __version__
from rocmpin.doctor.diagnosis import DoctorReport
from rocmpin.doctor.environment import HostEnvironment
from rocmpin.host.probe import Probes
from rocmpin.matrix import profile_of, public
from rocmpin.model import Severity

FORMAT = 1
FAILED = "failed"


def record_of(host: HostEnvironment, report: DoctorReport) -> str:
    target = host.target
    profiles = [profile_of(host.matrix, dist) for dist in report.packages if dist.version]
    record: dict[str, Any] = {
        "format": FORMAT,
        "rocmpin": __version__,
        "date": datetime.date.today(),
        "rocm": target.rocm and str(target.rocm),
        "gfx": list(target.gfx),
        "passes_for": [gfx for gfx in host.runtime_target.gfx if gfx not in target.gfx],
        "python": str(target.python.series),
        "glibc": target.glibc and str(target.glibc),
        "linux": ".".join(re.findall(r"\d+", report.host.kernel)[:2]),  # the rest may name a site
        "wsl": report.host.is_wsl,
        "findings": sorted({finding.rule for finding in report.findings if finding.severity > Severity.NOTE}),
        "probe": {family: _outcome(host, report.probed, family) for family in report.probed.kernels},
        # The label of a build that the matrix lacks may name whoever made it.
        "packages": {one.name: str(one.version if one.row else public(one.version)) for one in profiles if one.version},
        "sources": {one.name: one.row.source for one in profiles if one.row},
    }
    stated = {key: value for key, value in record.items() if value}
    return f"# From `rocmpin doctor --report`.\n{tomli_w.dumps(stated, indent=2)}"


def _outcome(host: HostEnvironment, probed: Probes, family: str) -> str:
    """A fall back to the CPU is a failure too."""
    has_failed = any(host.matrix.families[family].lead in finding.packages for finding in probed.findings)
    return FAILED if has_failed else probed.kernels[family].ran_on or "imported"
