"""What a setup.py is taken to build when nobody sets a switch."""

import pytest

from rocmpin.index.build.static_metadata import SourceContents

IMPORT = "from torch.utils.cpp_extension import CUDAExtension"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (IMPORT, True),
        (f"if __name__ == '__main__':\n    {IMPORT}", True),
        (f"if os.getenv('WITH_OPS', '1') == '1':\n    {IMPORT}", True),
        ("ext = cpp_extension.CUDAExtension()", True),
        (f"{IMPORT}\nprint 'for Python 2'", True),
        (f"def make(): return CUDAExtension()\nif with_ops == 'True':\n    {IMPORT}", False),
        (f"if os.environ.get('WITH_OPS', '0') == '1':\n    {IMPORT}", False),
        ("setup()", False),
    ],
)
def test_an_extension_behind_a_switch_is_not_expected(script, expected):
    assert SourceContents(None, (), script).uses_by_default("CUDAExtension") is expected
