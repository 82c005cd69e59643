"""An import that works only because another dependency brings the package breaks when that one stops."""

import ast
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest
import tomli
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def imported_modules():
    """The top-level name of every absolute import in the source, those inside functions too."""
    modules = set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                modules.add(node.module)
    return {module.partition(".")[0] for module in modules}


@pytest.mark.slow
def test_every_imported_package_is_declared():
    project = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = [distribution(Requirement(text).name) for text in project["dependencies"]]
    provided = {file.parts[0].partition(".")[0] for package in declared for file in package.files}
    third_party = imported_modules() - sys.stdlib_module_names - {"rocmpin"}
    assert "httpx" in third_party
    assert third_party - provided == set()
