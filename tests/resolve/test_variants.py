"""Packages of several names in one add-on's role, described by an overlay."""

from pathlib import Path

import pytest

from support.hosts import write
from support.wheels import wheel

ROWS = """
schema = 2
checked = 2026-12-25
role = [
  { name = "infer", part = "extension", cuda_rule = "infer-cuda", KNOWN },
  { name = "flow", part = "extension", flavour_of = "flow-rocm", KNOWN },
  { name = "flow-rocm", part = "core", family = "flow-rocm", gpu_code = true, KNOWN },
]
family = [{ name = "flow-rocm", title = "Flow", module = "flow", KNOWN }]
package = [
  { name = "infer", role = "infer", KNOWN },
  { name = "infer-gpu", role = "infer", untagged = "cuda", KNOWN },
  { name = "infer-rocm", role = "infer", KNOWN },
  { name = "infer-other", role = "infer", KNOWN },
  { name = "flow", role = "flow", KNOWN },
  { name = "flow-rocm", role = "flow-rocm", untagged = "host", KNOWN },
]
build = [{ packages = { flow-rocm = "2.0" }, source = "pypi", runtime = "host", rocm = "6.4", KNOWN }]
rule = [{ id = "infer-cuda", severity = "warning", summary = "it runs on the CPU", fix = "use infer-rocm", KNOWN }]
""".replace("KNOWN", 'evidence = "measured", cite = "us"')
TARGET = "--rocm 6.4 --format json"


@pytest.fixture(autouse=True)
def site(index, monkeypatch):
    for name in ("infer", "infer-gpu", "infer-rocm", "infer-other", "flow", "flow-rocm"):
        index.add(wheel(name, "2.0"))
    index.add(wheel("infer-rocm", "1.0"))
    index.add(wheel("app", "1", ["infer>=1"]), wheel("old-app", "1", ["infer<2"]), wheel("gpu-app", "1", ["infer-gpu"]))
    index.add(wheel("flow-app", "1", ["flow"]))
    monkeypatch.setenv("ROCMPIN_MATRIX", str(write(Path("site.toml").absolute(), ROWS)))


def variants_in(result):
    return {name: version for name, version in result.versions.items() if not name.endswith("app")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asked", "taken", "rules"),
    [
        ("app", {"infer": "2.0"}, set()),
        ("gpu-app", {"infer-gpu": "2.0"}, {"infer-cuda"}),
        ("app infer-rocm", {"infer-rocm": "2.0"}, {"stands-in"}),
        ("old-app infer-rocm", {"infer-rocm": "1.0"}, {"stands-in"}),
        ("gpu-app infer-rocm", {"infer-rocm": "2.0"}, {"stands-in"}),
        ("gpu-app infer-rocm --without infer-gpu", {"infer-rocm": "2.0"}, set()),
        ("infer infer-gpu infer-rocm", {"infer-rocm": "2.0"}, {"stands-in"}),
        ("app gpu-app", {"infer-gpu": "2.0"}, {"infer-cuda", "stands-in"}),
        ("flow-app", {"flow": "2.0"}, set()),
        ("flow-app flow-rocm", {"flow-rocm": "2.0"}, {"stands-in"}),
    ],
)
def test_one_variant_is_locked(rocmpin, asked, taken, rules):
    result = rocmpin(f"lock {asked} {TARGET}")
    assert (variants_in(result), result.rules()) == (taken, rules)


def test_two_particular_variants_are_refused(rocmpin):
    result = rocmpin(f"lock infer-rocm infer-other {TARGET}")
    assert result.status == 1
    assert {"infer-rocm", "infer-other"} <= set(result.json["findings"][0]["packages"])


@pytest.mark.parametrize("names", [("infer", "infer-rocm"), ("flow", "flow-rocm")])
def test_two_variants_in_a_file_are_a_warning(rocmpin, names):
    finding = rocmpin(f"audit - {TARGET}", stdin="\n".join(f"{name}==2.0" for name in names)).finding("same-folder")
    assert (finding["severity"], set(finding["packages"])) == ("warning", set(names))
    assert f"{names[0]}/" in finding["message"]


def test_a_lock_keeps_its_variant_and_installs(rocmpin, env):
    assert rocmpin("lock app infer-rocm --rocm 6.4 -o lock.txt").status == 0
    assert variants_in(rocmpin(f"install -r lock.txt {TARGET}")) == {"infer-rocm": "2.0"}


def test_an_installed_variant_stays_until_another_is_typed(rocmpin, env):
    env.unpack(wheel("infer-rocm", "2.0"))
    write(Path("requirements.txt"), "app\ninfer-gpu\n")
    assert variants_in(rocmpin(f"install -r requirements.txt {TARGET}")) == {"infer-rocm": "2.0"}
    assert rocmpin(f"install infer-other {TARGET}").status == 0
    assert [info.name for info in env.site.glob("infer*.dist-info")] == ["infer_other-2.0.dist-info"]
