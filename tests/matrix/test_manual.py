"""The overlay that docs/matrix.md shows does what the page says."""

import re
from pathlib import Path

from support.hosts import write
from support.wheels import wheel

MANUAL = Path(__file__).parents[2] / "docs/matrix.md"


def test_the_manuals_overlay_adds_a_framework_and_an_extension(rocmpin, replica, tmp_path):
    (overlay,) = re.findall(r"```toml\n(schema = 2\n.*?)```", MANUAL.read_text(), re.DOTALL)
    site = tmp_path / "wheels"
    wheel("tensorflow", "2.18.1+rocm6.4").save(site)
    wheel("site-kernels", "1.0", ["torch"]).save(site)
    write(Path("site.toml"), overlay.replace("file:///site/wheels", site.as_uri()))
    lock = "lock --rocm 6.4 --python-version 3.11 --matrix site.toml --format json"

    assert rocmpin(lock, "tensorflow").versions == {"tensorflow": "2.18.1+rocm6.4"}
    assert rocmpin(lock, "site-kernels").versions["torch"] == "2.8.0+rocm6.4"
