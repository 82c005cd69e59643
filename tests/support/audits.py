"""Audit a few lines of a file."""

PT = "https://download.pytorch.org/whl"
RADEON = "https://repo.radeon.com/rocm/manylinux"
MULTI_ARCH = "https://repo.amd.com/rocm/whl-multi-arch/"
LIST = ["Package Version", "------- -------"]


def audit(rocmpin, lines, options):
    return rocmpin(f"audit - --format json --python-version 3.12 {options}", stdin="\n".join(lines) + "\n")
