"""The overlays that docs/overlays.md shows do what the page says."""

import re
from pathlib import Path

from support.hosts import write
from support.wheels import wheel

MANUAL = Path(__file__).parents[2] / "docs/overlays.md"


def overlay_with(word):
    overlays = re.findall(r"```toml\n(schema = 2\n.*?)```", MANUAL.read_text(), re.DOTALL)
    (overlay,) = (text for text in overlays if word in text)
    return overlay


def test_the_manuals_overlay_shortens_the_window(rocmpin, index):
    days = {"1": "2024-12-01", "2": "2025-01-01"}  # 40 and 71 days after jax 0.4.35
    index.add(wheel("jaxlib", "0.4.35"))
    index.add(wheel("jax", "0.4.35"), *(wheel("a", version, ["jax"], uploaded=day) for version, day in days.items()))
    lock = "lock a --cpu jax --rocm 6.0 --python-version 3.11 --format json"

    assert rocmpin(lock).versions["a"] == "2"
    assert rocmpin(lock, "--matrix", write(Path("trial.toml"), overlay_with("window_days"))).versions["a"] == "1"


def test_the_manuals_overlay_adds_a_framework_and_an_extension(rocmpin, replica, tmp_path):
    overlay = overlay_with("site-kernels")
    site = tmp_path / "wheels"
    wheel("paddlepaddle", "3.0.0+rocm6.4").save(site)
    wheel("site-kernels", "1.0", ["torch"]).save(site)
    write(Path("site.toml"), overlay.replace("file:///site/wheels", site.as_uri()))
    lock = "lock --rocm 6.4 --python-version 3.11 --matrix site.toml --format json"

    assert rocmpin(lock, "paddlepaddle").versions == {"paddlepaddle": "3.0.0+rocm6.4"}
    assert rocmpin(lock, "site-kernels").versions["torch"] == "2.8.0+rocm6.4"
