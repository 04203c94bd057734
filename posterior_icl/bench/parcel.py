"""Carrying a job to a worker so that it runs the command's code, and not what the worker loaded earlier."""

import importlib
import os
import pickle
import sys
import sysconfig
import threading
import uuid
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle
import psutil

from .. import version
from ..digests import content_digest, source_digest

_unpacking = threading.Lock()


def pack(job: Any) -> bytes:
    """Pickle a job, with what a worker needs to find the user's modules and to verify all the code."""
    label = {
        "version": _version(),
        "folder": os.getcwd(),
        "modules": _digests(_users_modules()),
        "command": uuid.uuid4().hex,  # so that each command has the user's modules imported afresh
    }
    return pickle.dumps((label, cloudpickle.dumps(job)))


def unpack(parcel: bytes) -> Any:
    """Return the job on a worker, or raise an error if the worker would run other code."""
    with _unpacking:
        return _unpack_once(parcel)


@lru_cache(maxsize=2)
def _unpack_once(parcel: bytes) -> Any:
    label, job = pickle.loads(parcel)
    if label["version"] != _version():
        raise ValueError(
            f"a worker has posterior-icl version {_version()}, and this command has {label['version']}"
        )
    # A long-lived worker still holds the modules, and the weights that they loaded, of earlier commands.
    for name in label["modules"]:
        sys.modules.pop(name, None)
    _refuse_outdated_imports()
    sys.path[:] = [label["folder"], *(entry for entry in sys.path if entry != label["folder"])]
    importlib.invalidate_caches()
    try:
        unpacked = pickle.loads(job)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"a worker cannot import what the job needs ({error}); install it there") from error
    for name, found in _digests(_users_modules()).items():
        if label["modules"].get(name, found) != found:
            raise ValueError(f"a worker has another version of the module {name}; give it the command's")
    return unpacked


def _version() -> str:
    return f"{version.__version__} (sources {source_digest()})"


def _module_files() -> dict[str, Path]:
    # Through `__dict__`, since a lazy module would import things to answer `getattr`.
    files = {name: getattr(it, "__dict__", {}).get("__file__") for name, it in sys.modules.copy().items()}
    return {name: Path(file) for name, file in files.items() if isinstance(file, str) and os.path.isabs(file)}


def _is_installed(name: str, file: Path) -> bool:
    return _top(name) == "posterior_icl" or not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _top(name: str) -> str:
    return name.partition(".")[0]


def _users_modules() -> dict[str, Path]:
    """Return the loaded modules that are neither Python's nor installed, and can be imported again."""
    files = _module_files()
    kept = {_top(name) for name, file in files.items() if file.suffix != ".py" or _is_installed(name, file)}
    kept |= {"__main__", "__mp_main__"}
    standard = sysconfig.get_path("stdlib")
    return {
        name: file
        for name, file in files.items()
        if _top(name) not in kept and file.is_file() and not file.is_relative_to(standard)
    }


def _digests(modules: dict[str, Path]) -> dict[str, str]:
    return {name: content_digest([file.read_bytes()]) for name, file in modules.items()}


def _refuse_outdated_imports() -> None:
    started = psutil.Process().create_time()
    for name, file in _module_files().items():
        if _is_installed(name, file) and file.is_file() and file.stat().st_mtime > started:
            raise ValueError(f"{_top(name)} was installed or changed after a worker started; restart them")
