"""A build runs on the glibc that it was built for, and on any newer one."""

import pytest

from support.audits import audit


@pytest.mark.parametrize(("glibc", "is_too_old"), [("2.27", True), ("2.28", False), ("2.29", False)])
def test_a_manylinux_2_28_build_needs_glibc_2_28(rocmpin, glibc, is_too_old):
    result = audit(rocmpin, ["torch==2.7.1+rocm6.3"], f"--rocm 6.3 --glibc {glibc}")
    assert ("glibc-too-old" in result.rules()) == is_too_old
