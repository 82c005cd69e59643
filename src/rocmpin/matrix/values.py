"""Target values as people type them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rocmpin.errors import UsageError
from rocmpin.matrix.lookup import Matrix
from rocmpin.releases import Release
from rocmpin.target import PYTHONS
from rocmpin.wording import join_words

_ROCM = re.compile(r"(?:rocm[-_/ ]?)?v?(\d{1,3})(?:\.(\d{1,3}))?(?:\.(\d{1,3}|x|\*))?(?:[-.+~][\w.~-]+|(?:a|rc)\d+)?")
_PYTHON = re.compile(r"(?:cp|py|python ?)?(3)\.?(\d{1,2})(?:\.(\d{1,3}))?(t?)")
_GFX = re.compile(r"(?:amdgcn-amd-amdhsa--)?(gfx[0-9a-f]{3,4})(?::[a-z]+[+-]?)*")
_BRAND_WORDS = re.compile(r"\b(amd|radeon|instinct|rx|graphics|tm)\b|[^a-z0-9]|^rx")
_SHORTEST_PART_OF_A_NAME = 3


def parse_rocm(matrix: Matrix, text: str) -> Release:
    """`6.0`, `6.0.2`, `rocm-6.0.2`, `6.0.2-115`. A release that the matrix lacks is still a release."""
    found = _ROCM.fullmatch(text.strip().lower())
    if not found:
        raise UsageError(f"{text!r} is not a ROCm release", hint="write it as 6.2 or 6.2.4")
    if found[2] is None:
        choices = [series for series in matrix.series if series.major == int(found[1])] or list(matrix.series)
        raise UsageError(f"ROCm {text} is ambiguous", hint=f"choose {join_words(choices, 'or')}")
    return Release(int(part) for part in found.groups() if part and part.isdigit())


def parse_python(text: str) -> tuple[Release, bool]:
    """The release, and whether it is the free-threaded build (`3.13t`)."""
    found = _PYTHON.fullmatch(text.strip().lower())
    if not found:
        raise UsageError(f"{text!r} is not a Python version", hint="write it as 3.11 or 3.11.7")
    release = Release(int(part) for part in found.groups()[:3] if part)
    if release < PYTHONS[0]:
        raise UsageError(f"Python {release} is too old: rocmpin works for {PYTHONS[0]} and later")
    return release, bool(found[4])


def parse_glibc(text: str) -> Release:
    if not re.fullmatch(r"2[._]\d{1,2}", text.strip()):
        raise UsageError(f"{text!r} is not a glibc version", hint="write it as 2.28; `ldd --version` prints it")
    return Release.parse(text.strip().replace("_", "."))


def parse_gfx(matrix: Matrix, values: Iterable[str]) -> tuple[str, ...]:
    """Targets from `gfx90a`, `gfx90a:xnack-`, `MI250X` or `RX 7900 XTX`, several to a value if need be."""
    names = [name.strip() for value in values for name in re.split(r"[,;]|\s+(?=gfx)", value) if name.strip()]
    return tuple(sorted({_gfx_of(matrix, name) for name in names}))


def _gfx_of(matrix: Matrix, name: str) -> str:
    if found := _GFX.fullmatch(name.lower()):
        return found[1]
    products = _products_called(matrix, name)
    if not products:
        hint = "give its target, such as gfx90a; `rocminfo | grep gfx` prints it"
        raise UsageError(f"unknown GPU {name!r}", hint=hint)
    if len(set(products.values())) > 1:
        choices = join_words((f"{product} ({gfx})" for product, gfx in products.items()), "or")
        raise UsageError(f"GPU {name!r} is ambiguous", hint=f"choose {choices}")
    return next(iter(products.values()))


def _products_called(matrix: Matrix, name: str) -> dict[str, str]:
    """The products of that name, or else those whose names hold it, each with its target."""
    wanted = _model_of(name)
    products = {product: gpu.gfx for gpu in matrix.gpus.values() for product in gpu.products}
    exact = {product: gfx for product, gfx in products.items() if _model_of(product) == wanted}
    if exact or len(wanted) < _SHORTEST_PART_OF_A_NAME:
        return exact
    part = re.compile(rf"(?<!\d){wanted}(?!\d)" if wanted.isdigit() else wanted)  # an RX 550 is no RX 5500
    return {product: gfx for product, gfx in products.items() if part.search(_model_of(product))}


def _model_of(product: str) -> str:
    """`AMD Radeon RX 7900 XTX` is `7900xtx`."""
    return _BRAND_WORDS.sub("", product.lower())
