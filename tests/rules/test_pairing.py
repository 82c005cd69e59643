"""A companion that is numbered as a pre-release is paired by the release that it leads to."""

import pytest

from support.audits import audit

NIGHTLY = "rocm7.0.0rc20250815"


@pytest.mark.parametrize(
    ("torch", "companion", "is_skewed"),
    [
        (f"2.7.1+{NIGHTLY}", f"torchaudio==2.8.0a0+{NIGHTLY}", True),
        (f"2.7.1+{NIGHTLY}", f"torchvision==0.23.0a0+{NIGHTLY}", True),
        (f"2.8.0+{NIGHTLY}", f"torchvision==0.22.1rc1+{NIGHTLY}", True),
        ("2.10.0+rocm7.0", "torchvision==0.26.0.dev20260101+rocm7.0", True),
        ("2.11.0.dev20260101+rocm7.0", "torchvision==0.25.0+rocm7.0", True),
        (f"2.7.1+{NIGHTLY}", f"torchaudio==2.7.1a0+{NIGHTLY}", False),
        (f"2.7.1+{NIGHTLY}", f"torchvision==0.22.0a0+{NIGHTLY}", False),
        (f"2.9.0a0+{NIGHTLY}", f"torchaudio==2.8.0a0+{NIGHTLY}", False),
        ("2.10.0+rocm7.0", "torchaudio==2.8.0a0+1a8f621", False),
    ],
)
def test_pre_releases(rocmpin, torch, companion, is_skewed):
    result = audit(rocmpin, [f"torch=={torch}", companion], "--rocm 7.0")
    assert result.rules("warning", "error") == ({"companion-skew"} if is_skewed else set())


def test_a_triton_that_is_borrowed_from_a_like_build_is_named_so(rocmpin):
    result = audit(rocmpin, [f"torch==2.7.1+{NIGHTLY}", "triton==3.5.0"], "--rocm 7.0")
    assert "probably needs Triton 3.3.1, as torch 2.7.1+rocm" in result.finding("triton-skew")["message"]
