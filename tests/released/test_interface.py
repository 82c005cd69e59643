"""What a release offered is still there. More may be added; nothing in interface.json may go."""

import dataclasses
import inspect
import json
import shutil
from operator import attrgetter
from pathlib import Path

import pytest

import rocmpin as package
from rocmpin.cli.arguments import parse
from support.hosts import add_gpu, rocm_tree, write
from support.wheels import wheel

RELEASED = Path(__file__).parent / "a7d98d1"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())
REQUIRED_ARGUMENTS = {"download": ["-d", "wheels"], "audit": ["requirements.txt"], "inspect": ["a.whl"]}


def describe(parameter):
    """As interface.json has it: a default is spelled out only where it is a plain value."""
    if parameter.default is parameter.empty:
        return parameter.name
    if isinstance(parameter.default, str | int | float | tuple | None):
        return f"{parameter.name}={parameter.default!r}"
    return f"{parameter.name}=..."


def key_paths(value, path=""):
    """Each key of a JSON value, such as `findings[].rule`."""
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = f"{path}.{key}" if path else key
            yield inner
            yield from key_paths(item, inner)


@pytest.mark.parametrize("command", INTERFACE["commands"])
def test_every_flag_and_choice_is_accepted(command):
    for use in INTERFACE["commands"][command]:
        assert parse([command, *REQUIRED_ARGUMENTS.get(command, []), *use.split()]).command == command


def test_every_name_is_exported():
    assert set(INTERFACE["names"]) <= set(package.__all__)


@pytest.mark.parametrize("name", INTERFACE["signatures"])
def test_every_call_that_was_valid_still_is(name):
    positional, keyword = INTERFACE["signatures"][name]["positional"], INTERFACE["signatures"][name]["keyword"]
    signature = inspect.signature(attrgetter(name)(package))
    parameters = list(signature.parameters.values())
    by_position = [describe(one) for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]
    assert by_position[: len(positional)] == positional
    assert set(keyword) <= set(map(describe, parameters))
    # This raises if a parameter was added without a default.
    signature.bind(**{text: None for text in (*positional, *keyword) if "=" not in text})


@pytest.mark.parametrize("name", INTERFACE["attributes"])
def test_every_field_and_method_is_there(name):
    kind = getattr(package, name)
    present = set(dir(kind))
    if dataclasses.is_dataclass(kind):
        present |= {field.name for field in dataclasses.fields(kind)}
    assert set(INTERFACE["attributes"][name]) <= present


@pytest.mark.parametrize("name", INTERFACE["errors"])
def test_every_error_has_its_exit_code_and_is_caught_as_it_was(name):
    error, released = getattr(package, name), INTERFACE["errors"][name]
    assert error.exit_code == released["exit_code"]
    assert all(issubclass(error, getattr(package, base)) for base in released["bases"])


def test_severities_keep_their_values():
    assert {name: package.Severity[name] for name in INTERFACE["severities"]} == INTERFACE["severities"]


def test_every_rule_id_is_known(rocmpin):
    known = {rule["id"] for rule in rocmpin("matrix rules --format json").json["rules"]}
    assert set(INTERFACE["rules"]) <= known


def test_every_json_key_is_printed(rocmpin, replica, env, sysroot):
    """The commands run in order, on a host and an environment that leave few of their lists empty."""
    rocm_tree(sysroot / "opt/rocm-6.3.1", "6.3.1")
    add_gpu(sysroot, 1, 100301)
    env.unpack(wheel("torch", "2.5.1"), wheel("nvidia-cublas-cu12", "12.1.3.1"))
    shutil.copytree(RELEASED / "wheelhouse", "wheelhouse")
    write(Path("loose.txt"), "torch==2.5.1\n")
    write(Path("error.log"), "RuntimeError: No HIP GPUs are available\n")
    lost = {}
    for line, keys in INTERFACE["json"].items():
        printed = set(key_paths(rocmpin(f"{line} --format json").json))
        if missing := set(keys) - printed:
            lost[line] = missing
    assert lost == {}
