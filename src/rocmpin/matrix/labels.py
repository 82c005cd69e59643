"""What the local label of a version, such as `+rocm6.2`, or the name of an index's folder says of a build."""

from __future__ import annotations

import re
from urllib.parse import unquote

from packaging.version import Version

from rocmpin.releases import Release

_DOTTED = re.compile(r"rocm(?:-rel-)?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?")
_PACKED = re.compile(r"rocm(10|[4-9])(\d)(\d)?\b")
_SDK_PREVIEW = re.compile(r"devrocm|rocm\d+\.\d+\.\d+(?:a|rc)\d")
_CUDA = re.compile(r"cu\d+|cuda")
_CPU = re.compile(r"cpu|xpu")


def public(version: Version) -> Version:
    """The version without its label."""
    return Version(version.public) if version.local else version


def label_of(version: Version | None) -> str:
    return (version.local if version else None) or ""


def rocm_named_in(text: str) -> Release | None:
    """The release in a label or a folder: `rocm6.2.4`, `rocm570`, `rocm100`, `rocm-rel-7.2`. Labels do not sort."""
    found = _DOTTED.search(text) or _PACKED.search(text)
    return Release(int(part) for part in found.groups() if part) if found else None


def rocm_folder_in(address: str) -> str:
    """A private mirror often keeps the ROCm release in its path."""
    found = _DOTTED.search(unquote(address).lower())
    return found[0] if found else ""


def names_cuda(label: str) -> bool:
    return _CUDA.match(label) is not None


def names_no_gpu_of_ours(label: str) -> bool:
    """A CPU build, or Intel's, which on an AMD machine comes to the same."""
    return _CPU.match(label) is not None


def is_lightweight(label: str) -> bool:
    """AMD marks with `.lw.` the builds that leave ROCm out and link the host's."""
    return "lw" in label.split(".")


def names_sdk_preview(label: str) -> bool:
    """AMD labels its builds on the pip SDK with the SDK's version, so a nightly's is like `rocm7.0.0rc20250815`."""
    return _SDK_PREVIEW.match(label) is not None


def names_back_end(folder: str) -> bool:
    """As `rocm6.2`, `cu124` and `cpu` do, and `rocm-preview` does not."""
    return bool(rocm_named_in(folder)) or names_cuda(folder) or names_no_gpu_of_ours(folder)
