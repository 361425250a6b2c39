"""Loads the extension module, and leaves the process as it was.

MPI links UCX, which as it loads takes over signals and rewrites the C library's mmap, in a third
of a second. That serves only fast networks between hosts, so it is left on only under a launcher.
"""

import importlib
import os

_QUIET_UCX = {"UCX_MEM_EVENTS": "no", "UCX_HANDLE_ERRORS": "none", "UCX_DEBUG_SIGNO": "0"}


def ucx_settings() -> dict[str, str]:
    """To add to the environment. The user's own settings stay."""
    if "PMIX_RANK" in os.environ:
        return {}
    return {name: value for name, value in _QUIET_UCX.items() if name not in os.environ}


def _load() -> None:
    added = ucx_settings()
    os.environ.update(added)
    try:
        importlib.import_module("lockstep._core")
    finally:
        for name in added:
            del os.environ[name]


_load()
