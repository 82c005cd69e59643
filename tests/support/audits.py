"""Audit a few lines of a file, or a few files."""

from pathlib import Path

from support.hosts import write

PT = "https://download.pytorch.org/whl"
RADEON = "https://repo.radeon.com/rocm/manylinux"
MULTI_ARCH = "https://repo.amd.com/rocm/whl-multi-arch/"
LIST = ["Package Version", "------- -------"]


def audit(rocmpin, lines, options):
    return rocmpin(f"audit - --format json --python-version 3.12 {options}", stdin="\n".join(lines) + "\n")


def audited_faults(rocmpin, files, options=""):
    """Write the files, audit the working directory, and give each error and warning as its rule and its place."""
    for name, text in files.items():
        write(Path(name), text)
    findings = rocmpin(f"audit . --format json {options}").json["findings"]
    faults = [finding for finding in findings if finding["severity"] in ("error", "warning")]
    return list(dict.fromkeys(f"{fault['rule']} {fault['file']}:{fault['line']}" for fault in faults))
