"""Generated scripts are fixed and then run by the real bash, with a stand-in `pip` that records its arguments.

Whatever the quoting, pip must get the arguments that it gets when the same command is fixed in its plainest form.
"""

import json
import os
import random
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from rocmpin.model import Requirement
from support.audits import PT
from support.hosts import write

BASH = shutil.which("bash")
pytestmark = pytest.mark.skipif(not BASH, reason="needs bash")

REQUESTS = [
    ("5.7", ["torch==2.3.1", "-i", f"{PT}/rocm5.7"]),
    ("5.7", ["torch==2.2.2", "numpy", "-i", f"{PT}/rocm5.7"]),
    ("5.7", ["torch==2.2.2", "numpy>=1.24,<3", f"--index-url={PT}/rocm5.7"]),
    ("6.2", ["torch==2.5.1; sys_platform=='linux'", "tqdm"]),
    ("6.2", ['torch>=2.4,<2.6 ; python_version >= "3.9"']),
    ("6.2", ["torch==2.5.1", "triton==3.1.0", "-i", f"{PT}/cu121"]),
    ("6.0", ["jax[cuda12]==0.4.35; os_name=='posix'", "tqdm"]),
]


def in_double_quotes(text):
    return '"' + "".join(f"\\{character}" if character in '"\\$`' else character for character in text) + '"'


def spelled(chance, argument, name):
    """A word for the argument, and the assignment that it needs."""
    quote = chance.choice([shlex.quote, shlex.quote, in_double_quotes])
    head, tail = argument[: (cut := chance.randrange(1, len(argument)))], argument[cut:]
    return chance.choice(
        [
            *[(quote(argument), "")] * 8,
            (quote(head) + quote(tail), ""),
            ("".join(one if one.isalnum() or one in "=.-/:" else f"\\{one}" for one in argument), ""),
            (f'"${name}"', f"{name}={quote(argument)}; "),
            (f'{quote(head)}"${{{name}}}"', f"{name}={quote(tail)}; "),
            (f'"${{{name}[@]}}"', f"{name}=({quote(argument)}); "),
        ]
    )


def shell_code(chance, arguments):
    words, assignments = zip(*(spelled(chance, one, f"V{number}") for number, one in enumerate(arguments)), strict=True)
    command = chance.choice([" ", " ", " \\\n  "]).join(["pip install", *words])
    code = "".join(assignments) + command
    return chance.choice(
        [
            *[code] * 4,
            f"{code} > /dev/null 2>&1 && true  # why",
            f"setup() {{ {code}; }}; setup",
            f"bash -c {shlex.quote(code)}",
            f"bash -c {in_double_quotes(code)}",
            f"bash <<'END'\n{code}\nEND",
            f"{''.join(assignments)}eval {command}",
        ]
    )


def as_workflow(code, style):
    return yaml.dump({"jobs": {"a": {"steps": [{"run": code}]}}}, default_style=style, width=70)


def from_workflow(text):
    return yaml.safe_load(text)["jobs"]["a"]["steps"][0]["run"]


def as_notebook(code):
    return json.dumps({"cells": [{"cell_type": "code", "source": f"%%bash\n{code}".splitlines(keepends=True)}]})


def from_notebook(text):
    return "".join(json.loads(text)["cells"][0]["source"][1:])


# The file's name, how shell code is put in it, and how whoever runs it takes that out again.
FILES = {
    "shell": ("a.sh", str, str),
    "Dockerfile": ("Dockerfile", "FROM ubuntu\nRUN {}\n".format, lambda text: text.partition("RUN ")[2]),
    "Markdown": ("README.md", "```sh\n{}\n```\n".format, lambda text: text[6:-4]),
    "notebook": ("a.ipynb", as_notebook, from_notebook),
    "plain YAML": ("action.yml", lambda code: as_workflow(code, None), from_workflow),
    "YAML in single quotes": ("action.yml", lambda code: as_workflow(code, "'"), from_workflow),
    "YAML in double quotes": ("action.yml", lambda code: as_workflow(code, '"'), from_workflow),
    "YAML block": ("action.yml", lambda code: as_workflow(code, "|"), from_workflow),
}


def arguments_under_bash(code):
    """None if bash fails, or makes a file, as a stray redirection would."""
    write(Path("bin/pip"), '#!/bin/sh\nprintf "%s\\n" "$@" >> "$RECORD"\n').chmod(0o755)
    record = write(Path("record").resolve())
    shutil.rmtree("empty", ignore_errors=True)
    os.mkdir("empty")
    variables = {"PATH": f"{Path('bin').resolve()}:{Path(BASH).parent}", "RECORD": record}
    done = subprocess.run([BASH, "-ec", code], cwd="empty", env=variables, capture_output=True)
    return None if done.returncode or done.stderr or os.listdir("empty") else record.read_text().splitlines()


def meaning(arguments):
    """Neither the order of packages nor the quotes in a marker matter to pip."""
    is_requirement = [argument[0] != "-" and "/" not in argument for argument in arguments]
    requirements = {Requirement.parse(one) for one, wanted in zip(arguments, is_requirement, strict=True) if wanted}
    return requirements, sorted(one for one, wanted in zip(arguments, is_requirement, strict=True) if not wanted)


def fix(rocmpin, name, text, rocm):
    path = write(Path(name), text)
    return rocmpin(f"audit {name} --fix --rocm {rocm} --python-version 3.11 --format json"), path.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("kind", FILES)
def test_pip_gets_what_the_fix_means_or_the_file_stays_as_it_is(rocmpin, kind):
    name, put_in, take_out = FILES[kind]
    chance, edited = random.Random(kind), 0
    for rocm, arguments in REQUESTS:
        plain = fix(rocmpin, "plain.sh", shlex.join(["pip", "install", *arguments]), rocm)[1]
        meant = shlex.split(plain)[1:]
        assert meant[1:] != arguments
        for _ in range(6):
            code = shell_code(chance, arguments)
            if arguments_under_bash(code) != ["install", *arguments]:
                continue  # `eval` has taken the quotes away
            outcome, text = fix(rocmpin, name, put_in(code), rocm)
            assert outcome.json["files"][-1].get("fixed", False) == (text != put_in(code))
            if text != put_in(code):
                edited += 1
                assert outcome.json["verdict"] == "ok", text
                assert (got := arguments_under_bash(take_out(text))), text
                assert meaning(got) == meaning(meant), text
    assert edited >= 8
