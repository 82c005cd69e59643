"""An audit never calls absent what is merely newer than the matrix."""

import datetime

import pytest
from packaging.specifiers import SpecifierSet

from rocmpin.audit.file import Auditor
from rocmpin.files import read_text
from rocmpin.lockfiles.selection import Selection
from rocmpin.matrix import Matrix, Part
from rocmpin.matrix.loader import SHIPPED
from rocmpin.matrix.parser import MatrixDocument
from rocmpin.model import MAIN_INDEX, Severity, Waivers
from rocmpin.target import Release, Target
from support.audits import MULTI_ARCH, PT, RADEON, audit
from support.hosts import write
from support.replica import MATRIX

STABLE = "https://stable.repo.amd.com/rocm/whl-next/"
LATER = [
    ("10.0", f"-i {PT}/rocm10.0", "torch==2.19.0+rocm10.0", "torchvision", "torchaudio", "triton-rocm==3.12.0"),
    ("10.0", f"-i {PT}/rocm10.0", "torch>2.15.0"),
    ("10.0", f"-i {PT}/rocm10.0", "torch~=2.19.0", "torchvision==0.33.*"),
    ("7.2", f"-i {PT}/rocm7.2", "torch==2.14.2", "torchvision==0.29.3"),
    ("7.2", f"-i {PT}/rocm7.2", "torch==2.13.0", "xformers==0.0.99+rocm7.2"),
    ("7.2", f"-i {PT}/rocm7.2", "triton-rocm==4.0.0"),
    ("10.9", f"-i {PT}/rocm10.9", "torch", "torchvision"),
    ("11.0", f"--extra-index-url {PT}/rocm11.0", "torch==2.15.0+rocm11.0", "torchaudio==2.11.0+rocm11.0"),
    ("10.3", f"-i {PT}/rocm-preview", "torch==2.17.0+rocm10.3"),
    ("10.2", "--pre", f"-i {PT}/nightly/rocm10.2", "torch==2.*"),
    ("10.2", f"-i {PT}/nightly/rocm10.2", "torch==2.19.0.dev20270801+rocm10.2"),
    ("7.2", f"-f {RADEON}/rocm-rel-7.2.9/", "torch==2.17.0+rocm7.2.9.lw.git0a1b2c3d", "triton==3.10.0+rocm7.2.9"),
    ("7.2", f"-f {RADEON}/rocm-rel-7.2.9/", "onnxruntime-migraphx==1.99.0"),
    ("7.14", f"-i {MULTI_ARCH}", "torch[device-all]==2.17.0+rocm7.14.3"),
    ("11.0", f"-i {STABLE}", "torch[device-all]==2.19.0+rocm11.0.0", "rocm==11.0.0"),
    ("10.2", f"--extra-index-url {STABLE}", "jax==0.14.0", "jax-rocm10-plugin==0.14.0+rocm10.2.0"),
    ("10.2", f"--extra-index-url {PT}/cpu", "jax==0.14.0", "jax-rocm10-plugin"),
    ("10.2", "jax==0.14.0", "jax-rocm10-plugin"),
    ("10.2", "jax", "jax-rocm10-plugin==0.14.0"),
    ("11.0", f"--extra-index-url {PT}/cpu", "jax==0.14.0", "jax-rocm11-plugin==0.14.0"),
    ("7.2", f"--extra-index-url {PT}/cpu", "jax==0.10.2", "jax-rocm7-plugin==0.10.2.post9"),
    ("7.2", f"--extra-index-url {PT}/rocm7.2", "torch==2.13.0+rocm7.2", "bitsandbytes==0.99.0"),
    ("7.2", "--extra-index-url https://wheels.vllm.ai/rocm/", "vllm==0.99.0+rocm720"),
]


@pytest.mark.parametrize("case", LATER, ids=" ".join)
def test_releases_labels_and_directories_later_than_any_row(rocmpin, case):
    rocm, *lines = case
    result = audit(rocmpin, lines, f"--rocm {rocm}")
    assert result.rules("error") == set(), result.out


def test_an_open_requirement_on_a_python_later_than_any_row(rocmpin):
    def verdict(line):
        return audit(rocmpin, [f"-i {PT}/rocm10.0", line], "--rocm 10.0 --python-version 3.19").json["verdict"]

    assert (verdict("torch"), verdict("torch==2.15.0")) == ("unknown", "error")


def cut_back(date, rocm, newest):
    """The matrix as it would have been written on that day, when these were the newest ROCm and releases."""

    def was_out(row):
        is_too_new = any(
            version.release > newest.get(MATRIX.slot(name), version.release) for name, version in row.packages.items()
        )
        return not is_too_new and not (row.built_for and row.built_for.series > rocm)

    rows = {table: list(found.values()) for table, found in MatrixDocument(read_text(SHIPPED)).tables.items()}
    rows["rocm"] = [row for row in rows["rocm"] if row.series <= rocm]
    rows["build"] = list(filter(was_out, rows["build"]))
    rows["set"] = []
    for position, package in enumerate(rows["package"]):
        if package.listed and (last := newest.get(MATRIX.slot(package.name))):
            cap = SpecifierSet(f"<={'.'.join(map(str, last))}")
            rows["package"][position] = package._replace(listed=package.listed & cap)
    return Matrix(date, rows)


def newest(torch, vision, triton, jax, xformers):
    slots = {"torch": torch, "torchaudio": torch, "torchvision": vision, "triton": triton, "xformers": xformers}
    return slots | dict.fromkeys(("jax", "jaxlib", "jax-plugin", "jax-pjrt"), jax)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("date", "rocm", "releases"),
    [
        (datetime.date(2025, 3, 1), (6, 3), newest((2, 6, 0), (0, 21, 0), (3, 2, 0), (0, 5, 0), (0, 0, 29))),
        (datetime.date(2025, 11, 1), (7, 1), newest((2, 9, 0), (0, 24, 0), (3, 5, 0), (0, 7, 1), (0, 0, 32))),
    ],
)
def test_a_matrix_cut_back_to_an_earlier_date_calls_no_later_build_absent(tmp_path, date, rocm, releases):
    old = cut_back(date, Release(rocm), releases)
    kept = {(build.name, build.version) for row in old.build_rows for build in row.builds}
    later = [
        build
        for row in MATRIX.build_rows
        for build in row.builds
        if build.version.release > releases.get(MATRIX.slot(build.name), build.version.release)
        and (build.name, build.version) not in kept
        and MATRIX.sources[row.source].kind != "files"
        and not (row.broken or row.runtime.is_not_for_rocm)
    ]
    assert {MATRIX.part(build.name) for build in later} >= {Part.CORE, Part.PLUGIN, Part.TRITON, Part.EXTENSION}

    selection = Selection(Target(rocm=Release(rocm), python=Release((3, 12))))
    auditor = Auditor(old, selection, Waivers(), lambda url, is_labelled: url == MAIN_INDEX)
    called_absent = []
    for build in later:
        text = f"{option_for(build)}\n{build.name}=={build.version}\n"
        findings = auditor.audit(read_text(write(tmp_path / "r.txt", text))).findings
        absent = [finding for finding in findings if finding.rule == "not-on-index"]
        called_absent += [finding.message for finding in absent if finding.severity is Severity.ERROR]
    assert called_absent == []


def option_for(build):
    origin = MATRIX.origin(build, ["gfx1151"])
    if origin.source.is_main:
        return f"--extra-index-url {PT}/cpu"
    if origin.source.kind == "listing":
        return f"--find-links {origin.url}"
    # Triton's files are in every directory of PyTorch's index.
    return f"--extra-index-url {origin.url}{'rocm6.2.4' if origin.lacks_directory else ''}"
