"""One install at a time in an environment."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.progress import Progress

LOCK_FILE = ".rocmpin-lock"
LEASE_SECONDS = 60.0


@contextlib.contextmanager
def lease_on(prefix: Path, progress: Progress) -> Iterator[None]:
    """A lease that its holder keeps renewing, not flock: cluster file systems lack that, or keep it for each node.

    A dead holder on this host is noticed at once, and one on another host when its lease runs out.
    """
    from filelock import SoftFileLease, Timeout

    lease = SoftFileLease(prefix / LOCK_FILE, lease_duration=LEASE_SECONDS)
    try:
        try:
            lease.acquire(timeout=0.5)
        except Timeout:
            progress.say(f"Waiting for another install into {prefix}")
            lease.acquire()
    except OSError as error:
        raise InstallError(f"{prefix} cannot be changed: {error.strerror}") from None
    try:
        yield
    finally:
        lease.release()
