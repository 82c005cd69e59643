"""The compatibility matrix: loading compat_matrix.toml and its overlays, validating them, and looking things up."""

from rocmpin.matrix.loader import MatrixError, build_matrix, load_matrix
from rocmpin.matrix.lookup import Matrix, Origin
from rocmpin.matrix.profile import Profile, profile_of, public, rocm_named_in
from rocmpin.matrix.rows import (
    Build,
    BuildRow,
    Evidence,
    Family,
    PairedBy,
    Pairing,
    Part,
    Role,
    Rule,
    Runtime,
    Source,
    Verdict,
)

__all__ = [
    "Build",
    "BuildRow",
    "Evidence",
    "Family",
    "Matrix",
    "MatrixError",
    "Origin",
    "PairedBy",
    "Pairing",
    "Part",
    "Profile",
    "Role",
    "Rule",
    "Runtime",
    "Source",
    "Verdict",
    "build_matrix",
    "load_matrix",
    "profile_of",
    "public",
    "rocm_named_in",
]
