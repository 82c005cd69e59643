"""What the matrix says of probes, conda and `--torch-backend` holds for an overlay's rows too."""

from pathlib import Path

import pytest

from rocmpin.files import TextFile
from rocmpin.matrix import load_matrix
from rocmpin.matrix.loader import MatrixError
from rocmpin.scripts.kinds import ScriptKind
from rocmpin.scripts.reader import read_script
from rocmpin.scripts.runs import BlindSpot
from support.hosts import write

SITE_SOURCE = """[[source]]
id = "pytorch"
kind = "index"
url = "https://site.example/whl/{channel}/"
"""


def overlay(row, name="site.toml"):
    return write(Path(name), f'schema = 2\nchecked = 2026-01-01\n{row}\nevidence = "reported"\ncite = "a site"\n')


def family(name, more=""):
    return f'[[family]]\nname = "{name}"\ntitle = "Site"\n{more}'


def test_a_row_keeps_the_probe_of_the_one_that_it_replaces():
    silent, other = overlay(family("jax")), overlay(family("jax", 'probe = "torch"'), "other.toml")
    assert load_matrix([silent]).families["jax"].probe == "jax"
    assert load_matrix([other, silent]).families["jax"].probe == "torch"


def test_an_overlay_cannot_give_a_probe_its_code():
    with pytest.raises(MatrixError, match="is not one of jax, torch, tensorflow"):
        load_matrix([overlay(family("jax", 'probe = "print(1)"'))])


@pytest.mark.parametrize(("more", "verdict"), [("", "ok"), ("torch_backend = false", "unknown")])
def test_the_torch_backend_is_a_channel_of_the_overlays_source(rocmpin, more, verdict):
    script = write(Path("a.sh"), "uv pip install torch==2.5.1 --torch-backend rocm6.2\n")
    result = rocmpin(
        "audit --rocm 6.2 --python-version 3.11 --format json --matrix", overlay(SITE_SOURCE + more), script
    )
    assert result.json["verdict"] == verdict, result.out


@pytest.mark.parametrize(("package", "is_framework"), [("pytorch", True), ("paddlepaddle", True), ("scipy", False)])
def test_conda_may_have_installed_any_family(package, is_framework):
    script = TextFile("a.sh", f"conda install -y {package}\npip install torchvision\n")
    (run,) = read_script(script, ScriptKind.SHELL, ["torch", "paddle"]).runs
    assert (BlindSpot.UNSEEN in run.steps) == is_framework
