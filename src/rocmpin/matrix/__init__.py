"""compat_matrix.toml: load it, validate it, overlay it, look things up."""

from rocmpin.matrix.loader import MatrixError, build_matrix, load_matrix
from rocmpin.matrix.lookup import Matrix, Origin
from rocmpin.matrix.profile import Profile, profile_of, public, rocm_named_in
from rocmpin.matrix.rows import FAMILIES, Build, BuildRow, Evidence, Role, Rule, Runtime

__all__ = [
    "FAMILIES",
    "Build",
    "BuildRow",
    "Evidence",
    "Matrix",
    "MatrixError",
    "Origin",
    "Profile",
    "Role",
    "Rule",
    "Runtime",
    "build_matrix",
    "load_matrix",
    "profile_of",
    "public",
    "rocm_named_in",
]
