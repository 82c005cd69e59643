"""A file means what its own tool takes it to mean, and a name that it ties to a source comes from nowhere else.

uv and pip run beside rocmpin. The other answers are those that Poetry 2.5.3, PDM 2.29.4, pixi 0.69.0 and Pipenv
2026.14.2 gave for the same files and indexes.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rocmpin.files import parse_toml, read_text
from rocmpin.lockfiles.pipfile import read_pipfile
from rocmpin.lockfiles.reader import read_document
from rocmpin.lockfiles.selection import Selection
from rocmpin.model import MAIN_INDEX, TreeKind
from rocmpin.target import Release, Target
from support.hosts import write
from support.server import Index, Reply
from support.wheels import wheel

UV = str(Path(sys.executable).with_name("uv"))
PRIVATE = wheel("internal", "1.0")
NAMESAKE = wheel("internal", "1.0", files={"internal/namesake.py": ""})
REFUSED = None


class Indexes:
    """PUB is the main index. Each has an `internal`, and PUB's is the newest."""

    def __init__(self, public):
        self.servers = {"PUB": public, "AAA": Index(), "BBB": Index()}
        public.add(wheel("internal", "9.0"), NAMESAKE, wheel("app", "1.0", ["internal"]), wheel("lib", "1.0"))
        public.add(wheel("lib", "2.0", uploaded="2025-06-01T12:00:00Z"), wheel("strict", "1.0", ["lib<2"]))
        self.servers["AAA"].add(PRIVATE, wheel("secret", "1.0"), wheel("parent", "1.0", ["internal"]))
        self.servers["BBB"].add(wheel("internal", "5.0"), wheel("secret", "5.0"))

    def write(self, files):
        """Gives the name of the first."""
        files = {"pyproject.toml": files} if isinstance(files, str) else files
        for name, text in files.items():
            write(Path(name), re.sub("PUB|AAA|BBB", lambda found: self.servers[found[0]].simple, text))
        return next(iter(files))

    def answer(self, urls):
        """As `internal-1.0@AAA`, in order."""
        labels = {server.url: label for label, server in self.servers.items()}
        parts = (re.fullmatch(r"(.*)/files/(.*)-py3.*", url) for url in urls)
        return " ".join(sorted(f"{part[2]}@{labels[part[1]]}" for part in parts))

    def locked_by(self, rocmpin, file, *options):
        result = rocmpin("lock --format json -r", file, *options)
        return self.answer(one["url"] for one in result.json["packages"]) if result.status == 0 else REFUSED

    def locked_by_uv(self, *options):
        if subprocess.run([UV, "lock", "--python", sys.executable, *options], capture_output=True).returncode:
            return REFUSED
        packages = parse_toml(read_text("uv.lock"))["package"]
        return self.answer(package["wheels"][0]["url"] for package in packages if "wheels" in package)


@pytest.fixture
def indexes(index, monkeypatch, tmp_path):
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("TZ", "UTC")
    write(tmp_path / "home/.config/uv/uv.toml", f'index-url = "{index.simple}"')
    indexes = Indexes(index)
    yield indexes
    indexes.servers["AAA"].close()
    indexes.servers["BBB"].close()


def project(*dependencies):
    return f'[project]\nname = "demo"\nversion = "0"\ndependencies = {json.dumps(dependencies)}\n'


def row(table, name, url, more=""):
    return f'[[{table}]]\nname = "{name}"\nurl = "{url}"\n{more}\n'


def uv(name, url, more=""):
    return row("tool.uv.index", name, url, more)


def poetry(name, url, priority="primary"):
    return row("tool.poetry.source", name, url, f'priority = "{priority}"')


def pdm(name, url, more=""):
    return row("tool.pdm.source", name, url, more)


def pixi(options, dependencies):
    text = f'[workspace]\nchannels = []\n[pypi-options]\nindex-url = "PUB"\n{options}\n'
    return {"pixi.toml": f"{text}[pypi-dependencies]\n{dependencies}\n"}


TIED = '[tool.uv.sources]\ninternal = { index = "a" }\n' + uv("a", "AAA", "explicit = true")
SET = "[tool.uv]\n"
OURS, THEIRS = "app-1.0@PUB internal-1.0@AAA", "app-1.0@PUB internal-9.0@PUB"
BEST = 'index-strategy = "unsafe-best-match"\n'
WITH_UV = {
    "a source": (project("app", "internal") + TIED, OURS),
    "a source that lacks the version": (project("internal>2") + TIED, REFUSED),
    "an explicit index that nothing names": (project("secret") + TIED, REFUSED),
    "a source for a mere dependency": (project("app") + TIED, THEIRS),
    "a source for an override": (project("app") + SET + 'override-dependencies = ["internal"]\n' + TIED, OURS),
    "a source in another extra": (project("app") + '[project.optional-dependencies]\nx = ["internal"]\n' + TIED, OURS),
    "the first index": (project("app") + uv("a", "AAA") + uv("b", "BBB"), OURS),
    "the first index lacks the version": (project("internal>2") + uv("a", "AAA"), REFUSED),
    "first match": (
        project("internal>2") + SET + 'index-strategy = "unsafe-first-match"\n' + uv("a", "AAA") + uv("b", "BBB"),
        "internal-5.0@BBB",
    ),
    "best match": (project("app") + SET + BEST + uv("a", "AAA"), THEIRS),
    "best match of equals": (project("internal==1.0") + SET + BEST + uv("a", "AAA"), "internal-1.0@AAA"),
    "pip's keys come later": (project("app") + SET + 'extra-index-url = ["BBB"]\n' + uv("a", "AAA"), OURS),
    "the default is last": (project("secret") + uv("a", "AAA", "default = true") + uv("b", "BBB"), "secret-5.0@BBB"),
    "the default replaces the main index": (project("lib") + uv("a", "AAA", "default = true"), REFUSED),
    "an explicit default": (project("secret") + uv("a", "AAA", "default = true\nexplicit = true"), REFUSED),
    "an index called pypi": (project("lib") + uv("pypi", "AAA"), "lib-2.0@PUB"),
    "uv.toml": (
        {"pyproject.toml": project("secret") + uv("a", "AAA"), "uv.toml": row("index", "b", "BBB")},
        "secret-5.0@BBB",
    ),
    "uv.toml leaves overrides": (
        {"pyproject.toml": project("lib") + SET + 'override-dependencies = ["lib<2"]', "uv.toml": "no-index = false"},
        "lib-1.0@PUB",
    ),
    "an override": (project("strict") + SET + 'override-dependencies = ["lib>=2"]', "lib-2.0@PUB strict-1.0@PUB"),
    "an override of a pin": (project("lib==2.0") + SET + 'override-dependencies = ["lib<2"]', "lib-1.0@PUB"),
    "an override of a marker": (
        project("lib; os_name == 'nt'") + SET + 'override-dependencies = ["lib<2"]',
        "lib-1.0@PUB",
    ),
    "an override asks for nothing": (project("lib") + SET + 'override-dependencies = ["app"]', "lib-2.0@PUB"),
    "a constraint": (project("lib") + SET + 'constraint-dependencies = ["lib<2", "app"]', "lib-1.0@PUB"),
    "a cutoff": (project("lib") + SET + 'exclude-newer = "2025-05-31"', "lib-1.0@PUB"),
    "a cutoff on the day": (project("lib") + SET + 'exclude-newer = "2025-06-01"', "lib-2.0@PUB"),
    "a cutoff by age": (project("lib") + SET + 'exclude-newer = "7 days"', "lib-2.0@PUB"),
    "the table for uv pip": (project("app") + '[tool.uv.pip]\nextra-index-url = ["AAA"]', THEIRS),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", WITH_UV)
def test_a_project_gives_what_uv_gives(rocmpin, indexes, case):
    files, expected = WITH_UV[case]
    assert (indexes.locked_by(rocmpin, indexes.write(files)), indexes.locked_by_uv()) == (expected, expected)


EXPLICIT = poetry("pub", "PUB") + poetry("a", "AAA", "explicit")
MORE = "[tool.poetry.dependencies]\n"
IN_ORDER = "[tool.pdm.resolution]\nrespect-source-order = true\n"
WITH_OTHERS = {
    "poetry pools primaries": (project("app") + poetry("a", "AAA") + poetry("pub", "PUB"), THEIRS),
    "poetry, of equals": (project("internal==1.0") + poetry("a", "AAA") + poetry("pub", "PUB"), "internal-1.0@AAA"),
    "poetry, supplemental": (project("app") + poetry("pub", "PUB", "supplemental") + poetry("a", "AAA"), OURS),
    "poetry, the first supplemental that will do": (
        project("internal>2")
        + poetry("a", "AAA")
        + poetry("b", "BBB", "supplemental")
        + poetry("pub", "PUB", "supplemental"),
        "internal-5.0@BBB",
    ),
    "poetry, a source is not inherited": (
        project("parent") + MORE + 'parent = { source = "a" }\n' + EXPLICIT,
        "internal-9.0@PUB parent-1.0@AAA",
    ),
    "poetry, a source for a mere dependency": (
        project("app") + MORE + 'internal = { source = "a" }\n' + EXPLICIT,
        THEIRS,
    ),
    "poetry, only a source": (MORE + 'internal = { source = "a" }\n' + EXPLICIT, "internal-1.0@AAA"),
    "poetry adds nothing to [project]": (project("app") + MORE + 'lib = "*"\n' + EXPLICIT, THEIRS),
    "poetry narrows [project]": (project("lib") + MORE + 'lib = "<2"\n' + EXPLICIT, "lib-1.0@PUB"),
    "poetry, a source in another group": (
        project("app") + '[tool.poetry.group.x.dependencies]\ninternal = { version = "*", source = "A" }\n' + EXPLICIT,
        OURS,
    ),
    "pdm pools": (project("internal") + pdm("a", "AAA"), "internal-9.0@PUB"),
    "pdm, the main index is first": (project("internal") + IN_ORDER + pdm("a", "AAA"), "internal-9.0@PUB"),
    "pdm, in order": (project("internal") + IN_ORDER + pdm("a", "AAA") + pdm("pypi", "PUB"), "internal-1.0@AAA"),
    "pdm, the next in order": (
        project("internal>2") + IN_ORDER + pdm("a", "AAA") + pdm("b", "BBB") + pdm("pypi", "PUB"),
        "internal-5.0@BBB",
    ),
    "pdm, included twice": (
        project("app")
        + pdm("a", "AAA", 'include_packages = ["int*"]')
        + pdm("b", "BBB", 'include_packages = ["internal"]'),
        "app-1.0@PUB internal-5.0@BBB",
    ),
    "pdm, not included": (project("secret") + pdm("a", "AAA", 'include_packages = ["int*"]'), "secret-1.0@AAA"),
    "pdm, excluded": (project("app") + pdm("a", "AAA") + pdm("pypi", "PUB", 'exclude_packages = ["int*"]'), OURS),
    "pdm, both": (project("app") + pdm("a", "AAA", 'include_packages = ["internal"]\nexclude_packages = ["*"]'), OURS),
    "pdm, overrides": (
        project("strict", "app") + '[tool.pdm.resolution]\nexcludes = ["internal"]\noverrides = { lib = "2.0" }',
        "app-1.0@PUB lib-2.0@PUB strict-1.0@PUB",
    ),
    "pixi, the first index": (pixi('extra-index-urls = ["AAA", "BBB"]', 'app = "*"'), OURS),
    "pixi, it lacks the version": (pixi('extra-index-urls = ["AAA"]', 'internal = ">2"'), REFUSED),
    "pixi, an index": (pixi("", 'app = "*"\ninternal = { version = "*", index = "AAA" }'), OURS),
    "pixi, an override": (pixi('dependency-overrides = { lib = ">=2" }', 'strict = "*"'), "lib-2.0@PUB strict-1.0@PUB"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", WITH_OTHERS)
def test_a_project_gives_what_its_tool_gave(rocmpin, indexes, case):
    files, expected = WITH_OTHERS[case]
    assert indexes.locked_by(rocmpin, indexes.write(files)) == expected


FEATURE = '[environments]\nx = ["x"]\n[feature.x.pypi-dependencies]\n'
CHOSEN = {
    "pixi's features add up": (pixi("", f'lib = "<2"\n{FEATURE}lib = ">=1"'), "x", "lib-1.0@PUB"),
    "a feature's index goes first": (
        pixi(
            'extra-index-urls = ["AAA"]', f'{FEATURE}secret = "*"\n[feature.x.pypi-options]\nextra-index-urls = ["BBB"]'
        ),
        "x",
        "secret-5.0@BBB",
    ),
    "poetry's old table": ('[tool.poetry.dev-dependencies]\nlib = "*"', "dev", "lib-2.0@PUB"),
    "uv's old table": (project() + SET + 'dev-dependencies = ["lib"]', "dev", "lib-2.0@PUB"),
    "pdm's old table": (project() + '[tool.pdm.dev-dependencies]\ntest = ["lib"]', "test", "lib-2.0@PUB"),
    "an extra and a group": (
        project() + '[project.optional-dependencies]\nx = ["lib"]\n[dependency-groups]\nx = ["internal"]',
        "x",
        "internal-9.0@PUB lib-2.0@PUB",
    ),
}


@pytest.mark.parametrize("case", CHOSEN)
def test_what_an_extra_brings(rocmpin, indexes, case):
    files, extra, expected = CHOSEN[case]
    assert indexes.locked_by(rocmpin, indexes.write(files), "--extra", extra) == expected


def test_a_member_has_its_workspaces_sources(rocmpin, indexes):
    root = project() + '[tool.uv.workspace]\nmembers = ["m*"]\n' + TIED
    member = indexes.write({"m/pyproject.toml": project("internal").replace("demo", "m"), "pyproject.toml": root})
    assert indexes.locked_by(rocmpin, member) == indexes.locked_by_uv() == "internal-1.0@AAA"


@pytest.mark.parametrize("settings", [TIED, uv("a", "AAA")], ids=["tied", "first"])
class TestNothingElseWillDo:
    @pytest.mark.parametrize("command", ["lock", "download -d out", "install"])
    def test_when_the_index_is_down(self, rocmpin, indexes, settings, command):
        indexes.servers["AAA"].routes["/simple/internal/"] = Reply(status=503)
        assert rocmpin(f"{command} -r", indexes.write(project("internal") + settings)).status == 3
        assert indexes.servers["PUB"].hits("/internal/") == []

    def test_when_pip_has_other_indexes(self, rocmpin, indexes, settings, monkeypatch):
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", indexes.servers["BBB"].simple)
        monkeypatch.setenv("PIP_FIND_LINKS", str(wheel("internal", "7.0").save(Path("links").absolute()).parent))
        assert indexes.locked_by(rocmpin, indexes.write(project("internal") + settings)) == "internal-1.0@AAA"

    def test_when_a_namesake_is_installed(self, rocmpin, indexes, settings, env):
        assert rocmpin("install internal==1.0").status == 0
        assert (env.site / "internal/namesake.py").exists()
        assert rocmpin("install -r", indexes.write(project("internal") + settings)).status == 0
        assert not (env.site / "internal/namesake.py").exists()

    def test_in_an_alternative(self, rocmpin, indexes, settings):
        result = rocmpin("lock --format json -r", indexes.write(project("internal>2") + settings))
        assert "may come only from" in result.finding("no-solution")["message"]
        (alternative,) = result.json["alternatives"]
        assert "-r pyproject.toml --override internal==1.0" in alternative


def test_a_dependencys_url_does_not_get_round_a_tie(rocmpin, indexes):
    public = indexes.servers["PUB"]
    public.add(wheel("sly", "1.0", [f"internal @ {public.url}/files/{NAMESAKE.filename}"]))
    assert indexes.locked_by(rocmpin, indexes.write(project("sly", "internal") + TIED)) is REFUSED


def test_an_alternative_keeps_a_url(rocmpin, indexes):
    url = f"internal @ {indexes.servers['AAA'].url}/files/{PRIVATE.filename}"
    alternatives = rocmpin("lock --format json internal>2", url).json["alternatives"]
    assert [url in alternative for alternative in alternatives] == [True]


@pytest.mark.parametrize("priority", ["primary", "supplemental"])
def test_the_main_index_stands_in_for_a_vendors_only_after_the_projects_own(rocmpin, indexes, priority):
    sources = poetry("a", "AAA", priority) + poetry("rocm", "https://download.pytorch.org/whl/rocm6.2")
    assert indexes.locked_by(rocmpin, indexes.write(project("app") + sources)) == OURS


def test_an_index_url_does_not_replace_one_of_several_primary_sources(rocmpin, indexes):
    file = indexes.write(project("secret") + poetry("pub", "PUB") + poetry("a", "AAA"))
    assert indexes.locked_by(rocmpin, file, "--index-url", indexes.servers["PUB"].simple) == "secret-1.0@AAA"


def test_two_files_cannot_tie_one_name_apart(rocmpin, indexes):
    indexes.write({"a.toml": project("internal") + TIED, "b.toml": project("internal") + TIED.replace("AAA", "BBB")})
    result = rocmpin("lock -r a.toml -r b.toml")
    assert (result.status, "ties internal to" in result.err) == (2, True)


@pytest.mark.slow
def test_a_framework_keeps_to_its_tie(rocmpin, replica):
    tied = project("torch") + TIED.replace("internal", "torch")

    def lock(index):
        return rocmpin("lock --rocm 6.2 --python-version 3.11 --format json -r -", stdin=tied.replace("AAA", index))

    assert lock("https://download.pytorch.org/whl/rocm6.1").versions["torch"].endswith("+rocm6.1")
    assert lock(f"{replica.url}/private/").status == 1
    for_nvidia = lock("https://download.pytorch.org/whl/cu121")
    assert "rocm" in for_nvidia.versions["torch"]
    assert "the cu121 index" in for_nvidia.finding("cuda-replaced")["message"]


WHEEL = PRIVATE.filename
HASH = f"sha256:{PRIVATE.sha256}"
POETRY_LOCK = '[metadata]\ncontent-hash = ""\n[[package]]\nname = "internal"\nversion = "1.0"\n'
PDM_LOCK = POETRY_LOCK.replace("content-hash", "lock_version")
FILES = f'files = [{{ file = "{PRIVATE.filename}", hash = "{HASH}" }}]\n'
PYLOCK = 'lock-version = "1.0"\n[[packages]]\nname = "internal"\n'
UV_LOCK = (
    'version = 1\n[[package]]\nname = "demo"\nsource = { virtual = "." }\ndependencies = [{ name = "internal" }]\n'
    '[[package]]\nname = "internal"\nversion = "1.0"\n'
)


def pipfile_lock(**entry):
    sources = [{"name": "pub", "url": "PUB"}, {"name": "a", "url": "AAA"}]
    return json.dumps({"_meta": {"sources": sources}, "default": {"internal": entry}})


def pixi_lock(url):
    listed = f"environments:\n  default:\n    packages:\n      linux-64:\n      - pypi: {url}\n"
    return f"version: 6\n{listed}packages:\n- pypi: {url}\n  name: internal\n  version: '1.0'\n"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["lock -o out.txt", "download -d out", "install"])
@pytest.mark.parametrize(
    "files",
    [
        {"poetry.lock": f'{POETRY_LOCK}{FILES}[package.source]\ntype = "legacy"\nurl = "AAA"'},
        {"poetry.lock": f'{POETRY_LOCK}{FILES}[package.source]\ntype = "file"\nurl = "w/{PRIVATE.filename}"'},
        {"pdm.lock": PDM_LOCK + FILES, "pyproject.toml": project() + pdm("a", "AAA", 'include_packages = ["i*"]')},
        {"Pipfile.lock": pipfile_lock(version="==1.0", index="a", hashes=[HASH])},
        {"uv.lock": f'{UV_LOCK}source = {{ path = "w/{WHEEL}" }}\nwheels = [{{ filename = "{WHEEL}" }}]'},
        {"uv.lock": f'{UV_LOCK}source = {{ registry = "w" }}\nwheels = [{{ path = "{PRIVATE.filename}" }}]'},
    ],
)
def test_a_locks_entry_comes_from_its_source(rocmpin, indexes, files, command):
    PRIVATE.save(Path("w"))
    result = rocmpin(f"{command} -r", indexes.write(files))
    assert (result.status, indexes.servers["PUB"].hits("/internal/")) == (0, []), result.err


GIT = "http://127.0.0.1:9/internal.git"
SOURCE = project("internal") + "[tool.uv.sources]\ninternal = "


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (UV_LOCK + 'source = { directory = "x" }', TreeKind.DIRECTORY),
        (UV_LOCK + 'source = { editable = "x" }', TreeKind.EDITABLE),
        (UV_LOCK + f'source = {{ git = "{GIT}#abc" }}', TreeKind.CHECKOUT),
        (PYLOCK + 'directory = { path = "x" }', TreeKind.DIRECTORY),
        (PYLOCK + f'vcs = {{ type = "git", url = "{GIT}", commit-id = "abc" }}', TreeKind.CHECKOUT),
        (POETRY_LOCK + 'develop = true\n[package.source]\ntype = "directory"\nurl = "x"', TreeKind.EDITABLE),
        (PDM_LOCK + 'path = "x"', TreeKind.DIRECTORY),
        (pipfile_lock(path="x", editable=True), TreeKind.EDITABLE),
        (pixi_lock("./x"), TreeKind.DIRECTORY),
        (pixi_lock(f"git+{GIT}#abc"), TreeKind.CHECKOUT),
        (pixi("", 'internal = { path = "x" }')["pixi.toml"], TreeKind.DIRECTORY),
        (SOURCE + "{ workspace = true }", TreeKind.MEMBER),
        (MORE + 'internal = { path = "x", develop = true }', TreeKind.EDITABLE),
    ],
)
def test_a_directory_or_a_checkout_is_never_fetched_by_name(rocmpin, indexes, text, kind):
    name = indexes.write({"input": text})
    (entry,) = read_document(read_text(name), Selection(Target(python=Release((3, 11))))).requirements
    assert entry.tree.kind is kind
    for command in ("lock", "download -d out", "install"):
        result = rocmpin(f"{command} -r", name)
        assert result.status == (3 if kind is TreeKind.CHECKOUT else 2), "it is not there"
    assert indexes.servers["PUB"].requests == []


def test_the_project_itself_is_never_fetched_by_name(rocmpin, indexes):
    result = rocmpin("lock -r", indexes.write(project("app").replace("demo", "internal")))
    assert (result.status, indexes.servers["PUB"].hits("/internal/")) == (0, [])
    assert '"path": ".", "editable": true' in result.out


@pytest.mark.slow
@pytest.mark.parametrize("settings", [TIED, uv("a", "AAA", "default = true")], ids=["tied", "default"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("name", ["out.txt", "pylock.toml", "constraints.txt"])
def test_our_locks_keep_a_tie_beside_other_indexes(rocmpin, indexes, monkeypatch, settings, installer, name):
    assert rocmpin(f"lock -o {name} -r", indexes.write({"in.toml": project("internal") + settings})).status == 0
    for variable in ("PIP_EXTRA_INDEX_URL", "UV_INDEX"):
        monkeypatch.setenv(variable, indexes.servers["PUB"].simple)
    install = (
        [UV, "pip", "install", "--python", sys.executable]
        if installer == "uv"
        else [sys.executable, "-m", "pip", "install"]
    )
    wanted = ["-c", name, "internal"] if name == "constraints.txt" else ["-r", name]
    done = subprocess.run([*install, "--no-deps", "--target", "site", *wanted], capture_output=True, text=True)
    assert Path("site/internal/__init__.py").exists(), done.stderr


@pytest.mark.parametrize("settings", [TIED, uv("a", "AAA", "default = true")], ids=["tied", "default"])
def test_our_settings_for_uv_keep_a_tie_beside_other_indexes(rocmpin, indexes, settings):
    settings = settings.replace("internal =", 'parent = { index = "a" }\ninternal =')
    source = indexes.write({"in.toml": project("parent", "internal") + settings})
    assert rocmpin("lock -o pyproject.toml -r", source).status == 0
    assert indexes.locked_by_uv("--index", indexes.servers["BBB"].simple) == "internal-1.0@AAA parent-1.0@AAA"


def test_our_settings_for_uv_keep_an_override(rocmpin, indexes):
    text, expected = WITH_UV["an override"]
    rocmpin("lock -o pyproject.toml -r", indexes.write({"in.toml": text}))
    assert indexes.locked_by_uv() == expected


@pytest.mark.parametrize("command", ["lock -r", "audit"])
@pytest.mark.parametrize(
    ("text", "named"),
    [
        (SET + 'resolution = "lowest"', "resolution"),
        (SET + 'exclude-newer = "a while"', "exclude-newer"),
        (SET + 'exclude-newer-package = { lib = "2025-01-01" }', "exclude-newer-package"),
        (SET + 'torch-backend = "rocm6.2"', "only to `uv pip`"),
        (MORE + 'lib = "^1 || ^2"', "only the last"),
        (MORE + 'python = "^3.12"', "requires Python <4,>=3.12"),
        ('[tool.pdm.resolution]\nno-binary = "lib"', "no-binary"),
    ],
)
def test_a_setting_that_is_not_honoured_is_named(rocmpin, indexes, command, text, named):
    result = rocmpin(command, indexes.write(project("lib") + text), "--python-version=3.11", "--format=json")
    finding = result.finding("setting-ignored")
    assert (named in finding["message"], finding["severity"], finding["line"]) == (True, "warning", 6)


def test_a_pipfile_has_its_first_source_and_those_that_are_named():
    sources = row("source", "pub", "http://127.0.0.1/pub") + row("source", "a", "http://127.0.0.1/a")
    packages = 'lib = "*"\ninternal = { version = "*", index = "a" }\nother = { os_name = "== \'nt\'" }'
    file = read_text(write(Path("Pipfile"), f"{sources}[packages]\n{packages}"))
    document = read_pipfile(file, parse_toml(file), Selection(Target(python=Release((3, 11)))))
    assert {one.name: one.index for one in document.requirements} == {"lib": None, "internal": "http://127.0.0.1/a"}
    assert (document.index_url, document.routing.shared) == ("http://127.0.0.1/pub", [MAIN_INDEX])


def test_an_audit_takes_poetrys_python(rocmpin):
    result = rocmpin("audit - --format json", stdin=MORE + 'python = "~3.9"\nlib = "*"')
    assert result.json["target"]["python"] == "3.9"


@pytest.mark.parametrize(
    "text",
    [
        '[project]\ndependencies = "torch"',
        '[project.optional-dependencies]\nx = "torch"',
        '[dependency-groups]\nx = "torch"',
        project("lib") + SET + 'extra-index-url = "x"',
        MORE + 'lib = { version = "*", extras = "gpu" }',
    ],
)
def test_a_text_is_not_read_as_a_list_of_letters(rocmpin, text):
    result = rocmpin("audit -", stdin=text)
    assert (result.status, "must be a list" in result.err) == (2, True)
