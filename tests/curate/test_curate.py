"""The commands that show the matrix, verify it and draft rows for it."""

from pathlib import Path

import pytest

from support.elf import shared_object
from support.hosts import write
from support.server import Reply, json_page
from support.wheels import wheel

ROOT = Path(__file__).parents[2]


def test_the_grid_answers_at_a_glance(rocmpin):
    rows = {tuple(line.split()) for line in rocmpin("matrix show --python-version 3.11").out.splitlines()}
    assert {("6.0", "0.4.35"), ("5.7", "0.4.23*"), ("5.7", "2.2.2"), ("10.1", ".")} <= rows
    one = rocmpin("matrix show --rocm 6.2 --python-version 3.11 --gfx gfx1201").out
    assert ("jax 0.5.0" in one, "jax 0.4.35" in one) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "command"),
    [("compatibility.md", "matrix show"), ("rules.md", "matrix rules"), ("addons.md", "matrix addons")],
)
def test_the_generated_docs_are_current(rocmpin, page, command):
    assert rocmpin(f"{command} --format markdown").out in (ROOT / "docs" / page).read_text(), "run docs/generate"


@pytest.mark.slow
def test_verify_is_clean_against_a_faithful_copy(rocmpin, replica):
    result = rocmpin("matrix verify --format json")
    assert (result.json["findings"], result.json["compared"] > 400) == ([], True)


def test_verify_reports_what_changed_and_what_it_could_not_read(rocmpin, replica):
    name = "jax-rocm60-pjrt"
    yanked = wheel(
        name,
        "0.5.0",
        tag="py3-none-manylinux_2_28_x86_64",
        yanked=True,
        files={"x.so": shared_object(None, ["libamdhip64.so.7"])},
    )
    replica.routes |= {
        f"/simple/{name}/": json_page([yanked, wheel(name, "0.6.0")], "/new/"),
        f"/new/{yanked.filename}": Reply(yanked.data),
    }
    replica.down.add("github.com")
    result = rocmpin(f"matrix verify {name} jaxlib --measure --format json")
    said = "\n".join(finding["message"] for finding in result.json["findings"])
    for change in (
        "0.4.35 has vanished",
        "0.5.0 is yanked",
        "0.6.0 is new",
        "0.5.0: sonames differs",
        "github-jax-old was not checked",
    ):
        assert change in said
    assert not any("jaxlib" in finding["packages"] for finding in result.json["findings"])


def test_drafted_rows_work_as_a_sites_overlay(rocmpin, replica, tmp_path):
    binary = shared_object(None, ["libamdhip64.so.6", "libamd_comgr.so.3"], gfx=["gfx1151"], compiler="6.4.2")
    halves = [wheel(f"jax-rocm60-{half}", "0.6.2", files={f"{half}/x.so": binary}) for half in ("plugin", "pjrt")]
    rows = rocmpin("matrix draft", *(half.save(tmp_path / "site wheels") for half in halves)).out
    assert 'runtime = "host"\nbuilt_for = "6.4.2"\nrocm = "6.4"\ngfx = ["gfx1151"]' in rows
    path = write(Path("site.toml"), rows)
    result = rocmpin("lock jax --rocm 6.4 --gfx gfx1151 --python-version 3.11 --format json --matrix", path)
    assert (result.json["verdict"], result.versions["jaxlib"]) == ("ok", "0.6.2")
    assert result.json["packages"][1]["url"].startswith((tmp_path / "site wheels").as_uri())
