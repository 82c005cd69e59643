"""An import that works only because another dependency brings the package breaks when that one stops."""

import ast
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import tomli
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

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


def test_every_imported_package_is_declared():
    project = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(text).name) for text in project["dependencies"]}
    providers = packages_distributions()
    third_party = imported_modules() - sys.stdlib_module_names - {"rocmpin"}
    assert "httpx" in third_party
    # Python 3.10 knows the modules only of those distributions that have a top_level.txt.
    undeclared = {
        module for module in third_party if declared.isdisjoint(map(canonicalize_name, providers.get(module, [module])))
    }
    assert undeclared == set()
