"""Write a plan as a lock, in each of the formats that `lock` offers."""

from rocmpin.lockfiles.writers.lock import Lock
from rocmpin.lockfiles.writers.pylock import write_pylock
from rocmpin.lockfiles.writers.requirements import write_constraints, write_requirements, write_wheelhouse_lock
from rocmpin.lockfiles.writers.uv import write_uv_settings

__all__ = ["WHEELHOUSE_LOCK", "WRITERS", "Lock", "write_wheelhouse_lock"]

WHEELHOUSE_LOCK = "requirements.txt"
WRITERS = {
    "requirements": write_requirements,
    "pylock": write_pylock,
    "constraints": write_constraints,
    "uv": write_uv_settings,
}
