"""The matrix as a file: its linter, overlays, and the values that it lets people type."""

import re
from pathlib import Path

import pytest

from rocmpin.errors import UsageError
from rocmpin.plan.config import parse_gfx, parse_python, parse_rocm
from rocmpin.target import Release, Span
from support.hosts import write
from support.replica import MATRIX
from support.server import Reply, json_page
from support.wheels import wheel

ROOT = Path(__file__).parents[2]
KNOWN_BY = 'evidence = "reported"\ncite = "our cluster"\nchecked = 2026-12-25\n'


def overlay(*rows):
    return write(Path("site.toml"), "schema = 1\n" + "".join(f"{row}\n{KNOWN_BY}" for row in rows))


def test_the_shipped_matrix_is_sound(rocmpin):
    assert rocmpin("matrix check").status == 0


def test_every_rule_that_the_code_names_has_a_row_and_every_built_in_row_a_use():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    named = set(
        re.findall(r'(?:finding_for\(\s*[\w.]+,|Violation\(|_Fault\(|_unusable\(|rules\[)\s*"([a-z0-9-]+)"', source)
    )
    assert len(named) > 40
    assert named <= MATRIX.rules.keys()
    by_rows = {pairing.rule for role in MATRIX.roles.values() for pairing in role.pairs}
    by_rows |= {role.cuda_rule for role in MATRIX.roles.values()}
    built_in = {rule.id for rule in MATRIX.rules.values() if not (rule.when or rule.logs)}
    assert [rule for rule in built_in - by_rows if f'"{rule}"' not in source] == []


def test_all_faults_are_reported_together_with_their_lines(rocmpin):
    overlay(
        '[[build]]\npackages = { jaxlib = "1" }\nsource = "nowhere"\nruntime = "neutral"',
        '[[build]]\npackages = { jaxlib = "2" }\nsource = "pypi"\nruntime = "host"\n'
        'rocm = "6.0..7.0"\nsonames = ["libamdhip64.so.6"]',
        '[[rocm]]\nseries = 8.0\ncolour = "red"',
        '[[rule]]\nid = "open"\nwhen = "torch>=2"\nsummary = "s"\nfix = "f"\nlogs = ["("]',
        '[[set]]\nid = "s"\nrocm = "6.0.."\nmembers = { jax = "9" }',
        '[[set]]\nid = "t"\nmembers = { jax = "9" }',
    )
    result = rocmpin("matrix check site.toml")
    assert result.status == 1
    expected = [
        "2: no [[source]] row",
        "9: rocm includes 7.0, which lacks libamdhip64.so.6",
        "series: must be a quoted string",
    ]
    expected += [
        "unknown key 'colour'",
        "hip is missing",
        "no upper bound",
        "not a regular expression",
        "open end",
        "no [[build]] row has jax 9",
    ]
    assert [fault for fault in expected if fault not in result.out] == []
    assert rocmpin("lock jax --matrix site.toml").status == 2


def test_a_new_rocm_and_release_are_only_data(rocmpin, replica):
    packages = 'jax = "0.13.0", jaxlib = "0.13.0"', 'jax-rocm11-plugin = "0.13.0", jax-rocm11-pjrt = "0.13.0"'
    path = overlay(
        '[[rocm]]\nseries = "11.0"\nhip = "8.0"',
        f'[[build]]\npackages = {{ {packages[0]} }}\nsource = "pypi"\nruntime = "neutral"',
        f'[[build]]\npackages = {{ {packages[1]} }}\nsource = "pypi"\n'
        'runtime = "host"\nbuilt_for = "11.0"\nrocm = "11.0"',
    )
    for name in ("jax", "jaxlib", "jax-rocm11-plugin", "jax-rocm11-pjrt"):
        file = wheel(name, "0.13.0")
        replica.routes |= {f"/simple/{name}/": json_page([file], "/new/"), f"/new/{file.filename}": Reply(file.data)}
    result = rocmpin("lock jax --rocm 11.0 --format json --matrix", path)
    assert (result.json["verdict"], result.versions["jax-rocm11-pjrt"]) == ("ok", "0.13.0")


def test_an_overlay_replaces_a_row_of_the_same_identity(rocmpin):
    path = overlay('[[rule]]\nid = "cuda-build"\nseverity = "note"\nsummary = "fine here"\nfix = "nothing"')
    assert "fine here" in rocmpin("explain cuda-build --matrix", path).out


def test_a_plugin_of_any_name_implies_no_endless_chain_of_halves(rocmpin):
    path = overlay('[[package]]\nname = "site-*"\nrole = "jax-plugin"\nuntagged = "host"')
    result = rocmpin("audit - --rocm 6.0 --format json --matrix", path, stdin="site-gpu==1.0")
    assert list(result.versions) == ["site-gpu"]


@pytest.mark.parametrize(
    ("text", "release"),
    [
        ("6.0", "6.0"),
        ("rocm-6.0.2", "6.0.2"),
        ("6.0.2-115", "6.0.2"),
        ("ROCm 7.14", "7.14"),
        ("rocm/6.2.x", "6.2"),
        ("7.2.1.70201-81~24.04", "7.2.1"),
    ],
)
def test_rocm_as_people_type_it(text, release):
    assert str(parse_rocm(MATRIX, text)) == release


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        ("gfx90a:sramecc+:xnack-", "gfx90a"),
        ("mi250x", "gfx90a"),
        ("AMD Radeon RX 7900 XTX", "gfx1100"),
        ("rx7900", "gfx1100"),
        ("MI300", "gfx942"),
        ("gfx942,MI100", "gfx908 gfx942"),
    ],
)
def test_gpus_as_people_type_them(text, targets):
    assert parse_gfx(MATRIX, [text]) == tuple(targets.split())


def test_an_ambiguous_value_gets_the_choices():
    for parse, choice in (
        (lambda: parse_rocm(MATRIX, "6"), "6.3 or 6.4"),
        (lambda: parse_gfx(MATRIX, ["MI3"]), "MI350X (gfx950)"),
    ):
        with pytest.raises(UsageError, match="ambiguous") as raised:
            parse()
        assert choice in raised.value.hint
    assert parse_python("cp313t") == (Release((3, 13)), True)


def test_a_series_stands_for_all_its_patches():
    assert [Release.parse(text) in Span("6.0.0, 6.2..7.2") for text in ("6.0", "6.0.2", "6.1", "7.2.4", "7.14")] == [
        True,
        False,
        False,
        True,
        False,
    ]
