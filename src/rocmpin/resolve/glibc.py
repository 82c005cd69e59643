"""Tell when the target's glibc is all that stands between it and a wheel."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from packaging.version import Version

from rocmpin.addresses import parse_filename
from rocmpin.reasons.listing import ForNewerGlibc, ForOtherPlatform
from rocmpin.releases import Release
from rocmpin.resolve.catalog import Listing
from rocmpin.target import Target

_MANYLINUX = re.compile(r"manylinux_2_(\d{1,2})_x86_64")


def for_newer_glibc(
    listing: Listing, target: Target, is_wanted: Callable[[Version], bool]
) -> tuple[Version, ForNewerGlibc] | None:
    """The oldest glibc that a wanted release has a wheel for, with the newest such release."""
    wheels = [(version, glibc) for version, glibc in _wheels_out_of_reach(listing, target) if is_wanted(version)]
    if not wheels:
        return None
    oldest = min(glibc for _, glibc in wheels)
    return max(version for version, glibc in wheels if glibc == oldest), ForNewerGlibc(oldest, target.glibc)


def _wheels_out_of_reach(listing: Listing, target: Target) -> Iterator[tuple[Version, Release]]:
    """Each wheel that the target could install if it had the glibc in that wheel's tag."""
    with_glibc: dict[Release, Target] = {}  # a target works out its tags once
    for filename, why in listing.passed_over.items():
        minors = _MANYLINUX.findall(filename)
        if minors and isinstance(why, ForOtherPlatform):
            glibc = Release((2, min(map(int, minors))))
            newer = with_glibc.setdefault(glibc, replace(target, glibc=glibc))
            if newer.wheel_rank(filename) is not None and (parsed := parse_filename(filename)):
                yield parsed[1], glibc
