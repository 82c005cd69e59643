"""Resolve, install and audit JAX, PyTorch and Triton for AMD's ROCm. docs/commands.md describes this API."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rocmpin.api.auditing import audit_files, explain
    from rocmpin.api.diagnosing import diagnose, environment_variables
    from rocmpin.api.inspecting import inspect_wheels
    from rocmpin.api.installing import install_requirements, sync_lock
    from rocmpin.api.locking import download_wheelhouse, lock_requirements
    from rocmpin.errors import InputError, InstallError, NetworkError, RocmpinError, UsageError
    from rocmpin.model import Distribution, Finding, Report, Severity
    from rocmpin.plan.settings import Settings, Wanted
    from rocmpin.progress import Progress

__version__ = "0.1.0"
__all__ = [
    "Distribution",
    "Finding",
    "InputError",
    "InstallError",
    "NetworkError",
    "Progress",
    "Report",
    "RocmpinError",
    "Settings",
    "Severity",
    "UsageError",
    "Wanted",
    "audit_files",
    "diagnose",
    "download_wheelhouse",
    "environment_variables",
    "explain",
    "inspect_wheels",
    "install_requirements",
    "lock_requirements",
    "sync_lock",
]
_PUBLIC_MODULES = (
    "errors",
    "model",
    "progress",
    "plan.settings",
    "api.auditing",
    "api.locking",
    "api.installing",
    "api.diagnosing",
    "api.inspecting",
)


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used, since importing is most of a warm run."""
    if name in __all__:
        for module_name in _PUBLIC_MODULES:
            module = import_module(f"rocmpin.{module_name}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'rocmpin' has no attribute {name!r}")
