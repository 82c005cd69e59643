"""Random projects for uv, Poetry and PDM, and what each tool locks for them.

The main index, PUB, has a namesake of everything at version 9, so a source that is lost shows in the answer.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import tomli
import tomli_w

from support.hosts import UV, write
from support.projects import BACKEND, commit, git
from support.server import Index
from support.wheels import wheel

OTHERS = Path(sys.prefix, "others/bin")
"""Where ./run-tests installs Poetry and PDM."""
LISTED = ("internal", "secret", "parent")
PRIVATE = (*LISTED, "inhouse")
ORDINARY = ("app", "lib", "lib<2", "strict")


class Indexes:
    def __init__(self, public):
        self.servers = {"PUB": public, "AAA": Index(), "BBB": Index()}
        public.add(*(wheel(name, "9.0") for name in (*PRIVATE, "demo", "part", "spare", "tool", "inner")))
        public.add(wheel("app", "1.0", ["internal"]), wheel("strict", "1.0", ["lib<2"]))
        public.add(wheel("lib", "1.0"), wheel("lib", "2.0"), wheel("plugin", "1.0", ["part"]))
        for label, version in (("AAA", "1.0"), ("BBB", "5.0")):
            files = wheel("internal", version), wheel("secret", version), wheel("parent", version, ["secret"])
            self.servers[label].add(*files, wheel("inhouse", version))

    def url(self, label):
        return self.servers[label].simple

    def label(self, url):
        return next(label for label, server in self.servers.items() if url.startswith(f"{server.url}/"))

    def close(self):
        self.servers["AAA"].close()
        self.servers["BBB"].close()


class Case(NamedTuple):
    directory: Path
    chosen: dict
    """The extras and groups to ask for, as `{name: "extra" or "group"}`."""
    has_default_groups: bool = False


def save(directory, name, document, requires, extras=None, version="1.0"):
    """A project whose back end reports `requires` and `extras`, as the real one would from its tables."""
    backend = {"requires": [], "build-backend": "backend", "backend-path": ["."]}
    write(directory / "pyproject.toml", tomli_w.dumps({"build-system": backend, **document}))
    write(directory / "backend.py", BACKEND)
    facts = {"name": name, "version": version, "requires": requires, "extras": extras or {}}
    write(directory / "facts.json", json.dumps(facts))
    write(directory / f"src/{name}.py")


class Generator:
    """What the three tools share. Each subclass writes its own tool's tables."""

    def __init__(self, random, indexes, directory):
        self.random, self.indexes, self.directory = random, indexes, directory
        # One index for each name, since no tool lets two projects tie a name apart.
        self.homes = {name: random.choice(["AAA", "BBB"]) for name in PRIVATE if self.chance(0.7)}

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def one(self):
        """For an extra or a group. The tools lock those together, so a bound in one would hold even if not chosen."""
        return [self.random.choice([*LISTED, "app", "lib"])]

    def some(self, most=2):
        """Requirements on different names."""
        texts = self.random.sample([*LISTED, *ORDINARY], self.random.randint(1, most))
        return list({text.partition("<")[0]: text for text in texts}.values())

    def for_a_dependency(self):
        """No wheel requires these. uv loses a dependency's source for a name that it has met elsewhere first."""
        return ["inhouse", self.random.choice(["lib<2", "strict"])]

    def tied(self, *lists):
        return {name: label for name, label in self.homes.items() if any(name in texts for texts in lists)}

    def standard(self, name, requires, extras=None, *, dynamic=False, version="1.0"):
        table = {"name": name, "version": version, "requires-python": ">=3.10"}
        if dynamic:
            return table | {"dynamic": ["dependencies", "optional-dependencies"]}
        return table | {"dependencies": requires, "optional-dependencies": extras or {}}

    def repository(self, write_release):
        """One whose tag `v1` and branch `v1` are different commits. Gives its URL."""
        directory = self.directory.parent / "tool"
        write_release(directory, "1.0")
        commit(directory)
        git(directory, "tag", "--annotate", "v1", "--message", "One")
        write_release(directory, "2.0")
        commit(directory)
        git(directory, "branch", "v1")
        write_release(directory, "3.0")
        commit(directory)
        return directory.as_uri()

    def run(self, *command, **variables):
        """False if the tool refuses."""
        done = subprocess.run(command, cwd=self.directory, env=os.environ | variables, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        return done.returncode == 0

    def read(self, name):
        return tomli.loads((self.directory / name).read_text())


class Uv(Generator):
    LOCK = "uv.lock"

    def project(self, directory, name, requires, sources=None, *, version="1.0", extras=None, groups=None, **settings):
        lists = [requires, *(extras or {}).values(), *(groups or {}).values()]
        ties = self.tied(*lists)
        tables = [{"name": label, "url": self.indexes.url(label), "explicit": True} for label in ("AAA", "BBB")]
        if self.chance(0.3):
            tables.insert(0, {"name": "first", "url": self.indexes.url("AAA")})
        sources = {name: {"index": label} for name, label in ties.items()} | (sources or {})
        document = {
            "project": self.standard(name, requires, extras, dynamic=self.chance(0.25), version=version),
            "dependency-groups": groups or {},
            "tool": {"uv": {"sources": sources, "index": tables, **settings}},
        }
        save(directory, name, document, requires, extras, version)

    def write_tool(self, requires, inner_requires, source):
        def release(directory, version):
            workspace = {"workspace": {"members": ["libs/*"]}} if "workspace" in source else {}
            self.project(directory, "tool", [*requires, "inner"], {"inner": source}, version=version, **workspace)
            self.project(directory / "libs/inner", "inner", inner_requires, version=version)

        return self.repository(release)

    def write(self):
        requires, extras, groups = self.some(3), {"More": self.one()}, {"My_Group": self.one(), "b.c": self.one()}
        sources, settings = {}, {}
        if self.chance(0.7):
            requires += ["part", *(["plugin"] if self.chance(0.3) else [])]
            sources["part"] = self.random.choice(
                [{"workspace": True}, {"path": "part"}, {"path": "part", "package": False}]
            )
            own = {"package": False} if self.chance(0.3) else {}
            self.project(self.directory / "part", "part", self.for_a_dependency(), groups={"test": self.one()}, **own)
            if "workspace" in sources["part"]:
                settings["workspace"] = {"members": ["part"]}
        if self.chance():
            inner = self.random.choice([{"workspace": True}, {"path": "libs/inner"}])
            revision = self.random.choice([{}, {"tag": "v1"}, {"branch": "v1"}, {"rev": "v1"}])
            requires.append("tool")
            sources["tool"] = {"git": self.write_tool(["lib"], self.for_a_dependency(), inner), **revision}
        if self.chance(0.4):
            settings["default-groups"] = self.random.choice(["all", ["my-group"], []])
        if self.chance(0.2):
            settings[self.random.choice(["override-dependencies", "constraint-dependencies"])] = ["lib<2"]
        self.project(self.directory, "demo", requires, sources, extras=extras, groups=groups, **settings)
        chosen = {name: kind for name, kind in (("more", "extra"), ("B-C", "group")) if self.chance(0.3)}
        return Case(self.directory, chosen, bool(settings.get("default-groups")))

    def answer(self, case):
        options = [word for name, kind in case.chosen.items() for word in (f"--{kind}", name)]
        if not self.run(UV, "export", "--python", sys.executable, "-o", "pylock.toml", "--quiet", *options):
            return None
        locked = {package["name"]: package for package in self.read("uv.lock")["package"]}
        answer = {}
        for package in self.read("pylock.toml")["packages"]:
            version = locked[package["name"]].get("version")
            if vcs := package.get("vcs"):
                answer[package["name"]] = f"{version} {vcs['commit-id']} {vcs.get('subdirectory', '')}"
            elif directory := package.get("directory"):
                answer[package["name"]] = f"{version} ./{os.path.normpath(directory['path'])}"
            else:
                answer[package["name"]] = f"{version} {self.indexes.label(package['wheels'][0]['url'])}"
        return answer


class UvWorkspace(Uv):
    """The root is no project, and stands for its members."""

    def write(self):
        members = self.directory / "members"
        self.project(members / "part", "part", self.some(), groups={"b_c": self.one()})
        self.project(members / "spare", "spare", self.some(), **({"package": False} if self.chance() else {}))
        self.project(members / "demo", "demo", ["part"], {"part": {"workspace": True}}, extras={"more": self.one()})
        group = self.one()
        settings = {
            "workspace": {"members": ["members/*"]},
            "sources": {name: {"index": label} for name, label in self.tied(group).items()},
            "index": [
                {"name": one, "url": self.indexes.url(one), "explicit": self.chance(0.7)} for one in ("AAA", "BBB")
            ],
            "default-groups": self.random.choice([[], ["b-c"]]),
        }
        write(
            self.directory / "pyproject.toml",
            tomli_w.dumps({"dependency-groups": {"b-c": group}, "tool": {"uv": settings}}),
        )
        return Case(self.directory, {"more": "extra"} if self.chance() else {}, bool(settings["default-groups"]))


class Poetry(Generator):
    LOCK = "poetry.lock"

    def entries(self, texts):
        """In Poetry's own syntax."""
        entries = {}
        for text in texts:
            name, less, bound = text.partition("<")
            entries[name] = {"version": f"{less}{bound}" or "*"} | (
                {"source": self.homes[name]} if name in self.homes else {}
            )
        return entries

    def project(self, directory, name, requires, trees=None, *, version="1.0", groups=None):
        """`trees` gives each directory's or checkout's table, and its line in the metadata."""
        trees, document = trees or {}, {}
        lines = [*requires, *(line for _, line in trees.values())]
        entries = self.entries(requires) | {name: table for name, (table, _) in trees.items()}
        poetry = {"source": self.sources, "group": groups or {}}
        if name != "demo" and self.chance():
            del poetry["source"]  # those of the root serve
        # Of a dependency that has a [project] table, Poetry itself loses the sources.
        if trees or name != "demo" or self.chance():
            poetry |= {"name": name, "version": version, "dependencies": {"python": ">=3.10", **entries}}
        else:
            document["project"] = self.standard(name, requires, version=version)
            poetry["dependencies"] = {name: {"source": label} for name, label in self.tied(requires).items()}
        save(directory, name, document | {"tool": {"poetry": poetry}}, lines, version=version)

    def write(self):
        priorities = {"PUB": "primary"} | {
            label: self.random.choice(["explicit", "explicit", "supplemental", "primary"]) for label in ("AAA", "BBB")
        }
        self.sources = [{"name": one, "url": self.indexes.url(one), "priority": how} for one, how in priorities.items()]
        trees = {}
        if self.chance():
            self.project(self.directory / "part", "part", self.for_a_dependency())
            trees["part"] = {"path": "part", "develop": self.chance()}, f"part @ {(self.directory / 'part').as_uri()}"
        if self.chance(0.4):
            requires = self.some()
            url = self.repository(lambda directory, version: self.project(directory, "tool", requires, version=version))
            key = self.random.choice(["tag", "branch"])
            trees["tool"] = {"git": url, key: "v1"}, f"tool @ git+{url}@v1"
        groups = {}
        if self.chance():
            groups["My_Group"] = {"dependencies": self.entries(self.one()), "include-groups": ["b-c"]}
            groups["b.c"] = {"dependencies": self.entries(self.one())}
        self.project(self.directory, "demo", self.some(3), trees, groups=groups)
        return Case(self.directory, {"my-group": "group"} if groups else {})

    def answer(self, case):
        if not self.run(OTHERS / "poetry", "lock", POETRY_VIRTUALENVS_CREATE="0", POETRY_KEYRING_ENABLED="0"):
            return None
        answer = {}
        for package in self.read("poetry.lock")["package"]:
            source = package["source"]
            if source["type"] == "git":
                place = f"{source['resolved_reference']} "
            else:
                place = f"./{source['url']}" if source["type"] == "directory" else self.indexes.label(source["url"])
            answer[package["name"]] = f"{package['version']} {place}"
        return answer


class Pdm(Generator):
    LOCK = "pdm.lock"

    def write(self):
        requires, extras, groups = self.some(3), {"more": self.one()}, {"My_Group": self.one()}
        sources = []
        for label in self.random.sample(["AAA", "BBB"], 2):
            included = [name.replace("ternal", "*") for name, home in self.homes.items() if home == label]
            excluded = ["*"] if self.chance() else []
            sources.append(
                {
                    "name": label,
                    "url": self.indexes.url(label),
                    "include_packages": included,
                    "exclude_packages": excluded,
                }
            )
        if self.chance():
            sources.append({"name": "pypi", "url": self.indexes.url("PUB")})
        lines = list(requires)
        if self.chance():
            own = self.some()
            save(self.directory / "part", "part", {"project": self.standard("part", own)}, own)
            if self.chance():
                requires.append("part @ file:///${PROJECT_ROOT}/part")
                lines.append(f"part @ {(self.directory / 'part').as_uri()}")
            else:
                groups["My_Group"].append("-e file:///${PROJECT_ROOT}/part#egg=part")
        pdm = {"source": sources, "resolution": {"respect-source-order": self.chance()}, "dev-dependencies": groups}
        document = {"project": self.standard("demo", requires, extras), "tool": {"pdm": pdm}}
        save(self.directory, "demo", document, lines, extras)
        return Case(self.directory, {"more": "extra", "my-group": "group"})

    def answer(self, case):
        settings = {"PDM_PYPI_URL": self.indexes.url("PUB"), "PDM_CHECK_UPDATE": "0", "PDM_PYTHON": sys.executable}
        if not self.run(OTHERS / "pdm", "lock", "--group", ":all", "--strategy", "static_urls", **settings):
            return None
        answer = {}
        for package in self.read("pdm.lock")["package"]:
            place = package.get("path") or self.indexes.label(package["files"][0]["url"])
            answer[package["name"]] = f"{package['version']} {place}"
        return answer
