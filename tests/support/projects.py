"""Projects in directories and local repositories, with a back end of their own so that a build fetches nothing."""

import json
from pathlib import Path

from support.hosts import run, write

BACKEND = """
import json, os, zipfile

def build(directory, files):
    if os.path.exists("broken"):
        raise SystemExit("the compiler is on fire")
    facts = json.load(open("facts.json"))
    name, version = facts["name"], facts["version"]
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {text}" for text in facts["requires"]]
    for extra, texts in facts["extras"].items():
        lines += [f"Provides-Extra: {extra}", *(f"Requires-Dist: {text}; extra == '{extra}'" for text in texts)]
    info = f"{name}-{version}.dist-info"
    files[f"{info}/METADATA"] = "\\n".join(lines) + "\\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/entry_points.txt"] = f"[console_scripts]\\n{name} = {name}:main\\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\\n" for path in [*files, f"{info}/RECORD"])
    filename = f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(directory, filename), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return filename

def build_wheel(directory, config_settings=None, metadata_directory=None):
    return build(directory, {name: open(f"src/{name}").read() for name in os.listdir("src") if name.endswith(".py")})

def build_editable(directory, config_settings=None, metadata_directory=None):
    return build(directory, {os.path.basename(os.getcwd()) + ".pth": os.path.abspath("src") + "\\n"})
"""


def project(directory, name, requires=(), *, version="1.0", extras=None, static=True, build_requires=(), more=""):
    """Unless it is `static`, only its build can tell even its name, as with a setup.py."""
    directory, extras = Path(directory).absolute(), extras or {}
    lines = ["[build-system]", f"requires = {json.dumps(list(build_requires))}"]
    lines += ['build-backend = "backend"', 'backend-path = ["."]']
    if static:
        lines += ["[project]", f'name = "{name}"', f'version = "{version}"', f"dependencies = {json.dumps(requires)}"]
        lines += ["[project.optional-dependencies]", *(f"{key} = {json.dumps(value)}" for key, value in extras.items())]
    write(directory / "pyproject.toml", "\n".join([*lines, more]))
    write(directory / "backend.py", BACKEND)
    write(
        directory / "facts.json", json.dumps({"name": name, "version": version, "requires": requires, "extras": extras})
    )
    write(directory / f"src/{name}.py", "VALUE = 1\ndef main(): print('ran')\n")
    return directory


def write_files(files):
    for name, text in files.items():
        write(Path(name), text)


def git(directory, *arguments):
    return run(["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *arguments], cwd=directory).strip()


def commit(directory):
    """Commit all that is there, on the branch `main`, and give the hash."""
    git(directory, "init", "--quiet", "--initial-branch=main")
    git(directory, "add", ".")
    git(directory, "commit", "--quiet", "--message", "Change")
    return git(directory, "rev-parse", "HEAD")
