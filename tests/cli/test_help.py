"""What `--help` says."""

import shlex

import pytest

from rocmpin.cli.arguments import _COMMANDS, _EXAMPLES, parse


@pytest.mark.parametrize("command", _COMMANDS)
def test_each_command_has_help_with_examples_that_parse(rocmpin, command):
    assert "examples:" in rocmpin(f"{command} --help").out
    for example in _EXAMPLES[command].splitlines():
        words = shlex.split(example.partition("rocmpin ")[2].partition(" > ")[0].removesuffix(')"'))
        assert parse(words).command in _COMMANDS
