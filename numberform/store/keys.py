"""The name under which a run is stored, which decides when it is reused."""

import builtins
import hashlib
import os
import re
import sys
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType
from typing import Any, Self

from numberform.errors import format_user_error
from numberform.hashing import Hasher
from numberform.models.experiment import Experiment
from numberform.models.parts import is_shipped_code
from numberform.serialisation import get_default_dtype, is_user_module, is_user_path
from numberform.store import digests
from numberform.training.engines.backend import Backend

# A config that names only these holds no user code. Every key covers their versions.
CORE_PACKAGES = {
    "numberform", "torch", "numpy", "cloudpickle",
    "builtins", "collections", "copyreg", "functools", "importlib", "pathlib",
}  # fmt: skip
UNKEYED_PREFIX = "tmp"  # in a run's name, it precedes the id of the one command that may reuse it


def hash_values(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


@cache
def get_library_versions() -> dict[str, str]:
    """The versions that a run's arithmetic depends on."""
    python = {"python": f"{sys.version_info.major}.{sys.version_info.minor}"}
    return python | {name: metadata.version(name) for name in ("numpy", "numba", "torch")}


def _find_package_paths(package: str) -> list[str]:
    """A top-level module's file or a package's directories, found without importing it."""
    module = sys.modules.get(package)
    spec = getattr(module, "__spec__", None) if module else find_spec(package)
    return [*(spec.submodule_search_locations or [str(spec.origin)])] if spec else []


@cache
def _hash_package(package: str) -> str:
    """By its Python files, since a user may reinstall their own package at the same version."""
    digest = hashlib.sha256()
    for path in map(Path, _find_package_paths(package)):
        for file in [path] if path.is_file() else sorted(path.rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def list_source_modules(backend: Backend, modules: Sequence[str]) -> tuple[str, ...]:
    """Our modules that train a config whose parts come from `modules`."""
    return digests.TRAINING, backend.module, *modules


def hash_source(backend: Backend, modules: Sequence[str]) -> str:
    source = digests.hash_modules(*list_source_modules(backend, modules))
    return hash_values(source, get_library_versions())


@dataclass(frozen=True)
class CodeInfo:
    """What the pickle of a config shows about its code."""

    digest: str
    own_code: bool
    modules: tuple[str, ...] = ()  # ours, from which its parts come
    packages: tuple[str, ...] = ()  # the installed ones that it uses, beyond the core
    variables: tuple[tuple[str, str], ...] = ()  # the environment variables that it names
    reads_arguments: bool = False
    copy_error: str | None = None  # why a copy of it cannot be made
    is_patched: bool = False  # whether a shipped part is, which a kernel would ignore


def _is_local_import(name: str) -> bool:
    package = name.partition(".")[0]
    if package in sys.modules:
        return is_user_module(package)
    return any(map(is_user_path, _find_package_paths(package)))


def _is_patched(pattern: str) -> bool:
    """Whether a module that matches `pattern` holds a user's function, as a hook or a patch."""
    modules = (m for name, m in [*sys.modules.items()] if re.fullmatch(pattern, name))
    values = [value for module in modules for value in [*vars(module).values()]]
    containers = {id(value): value for value in values if isinstance(value, type | dict)}
    containers.pop(id(vars(builtins)), None)
    for container in containers.values():
        values += (container if isinstance(container, dict) else vars(container)).values()
    values += [value.__func__ for value in values if type(value) in (staticmethod, classmethod)]
    values += [value.fget for value in values if type(value) is property]
    functions = [value for value in values if type(value) is FunctionType]
    values += [vars(function).get("mock") for function in functions]  # as `autospec` leaves it
    names = {function.__globals__.get("__name__") for function in functions} & {*sys.modules}
    has_mock = any(kind.__module__ == "unittest.mock" for kind in set(map(type, values)))
    return has_mock or any(map(is_user_module, names))


def inspect_code(config: Experiment) -> CodeInfo:
    """It leaves out the number of steps where it can, so that a run can be extended."""
    config = config.experiment
    subclass = None if is_shipped_code(type(config)) else type(config)
    names = (spec.name for spec in fields(config) if spec.name not in ("steps", "cache_key"))
    is_patched = _is_patched(r"numberform\.models\..*")
    try:
        if is_patched:
            raise ValueError("numberform.models has a patched function")
        found = Hasher((subclass, *(getattr(config, name) for name in names)))
        if found.has_dynamic_lookup or any(map(_is_local_import, found.imports)):
            raise ValueError("a function imports a local module, or looks up code by its name")
        if config.family == "module" and _is_patched(r"torch(\.(nn|optim)\..*)?"):
            raise ValueError("torch has a global hook or a patched function")
    except Exception as error:  # pickling runs the user's code, which may raise anything
        digest, cause = hash_values(repr(config)), format_user_error(error)
        return CodeInfo(digest, own_code=True, copy_error=cause, is_patched=is_patched)
    modules = found.modules | found.imports
    shipped = tuple(sorted(name for name in modules if name.partition(".")[0] == "numberform"))
    others = {name.partition(".")[0] for name in modules} - CORE_PACKAGES
    if not others:
        return CodeInfo(found.digest, own_code=False, modules=shipped)
    imported = {name.partition(".")[0] for name in found.imports}  # installed, but maybe not loaded
    candidates = sorted(others - sys.stdlib_module_names)
    packages = tuple(name for name in candidates if name in imported or not is_user_module(name))
    sees_config = (config.measures or config.until) and ("config" in found.names or packages)
    steps = config.steps if subclass or sees_config else None
    variable_names = found.names & os.environ.keys() if found.names & {"environ", "getenv"} else ()
    return CodeInfo(
        hash_values(found.digest, steps, get_default_dtype()),
        own_code=True,
        modules=shipped,
        packages=packages,
        variables=tuple((name, os.environ[name]) for name in sorted(variable_names)),
        reads_arguments=bool(found.names & {"argv", "parse_args", "parse_known_args"}),
    )


@dataclass(frozen=True)
class Key:
    """Identifies the runs of a config, with its code as it was when they were requested.

    Code that keeps state outside its module makes each seed depend on those before it. `in_order`
    then has the seeds, which are part of the key.
    """

    label: str
    lineage: str  # shared by the configs that differ only in their number of steps
    steps: int
    code: CodeInfo
    cache_key: str | None = None
    command_id: str | None = None  # set if only one command may reuse the runs
    in_order: tuple[int, ...] = ()

    @property
    def stem(self) -> str:
        return f"{self.label}-{UNKEYED_PREFIX}{self.command_id}" if self.command_id else self.label

    def bind_seed_order(self, seeds: Sequence[int]) -> Self:
        return replace(self, lineage=hash_values(self.lineage, *seeds), in_order=tuple(seeds))

    def get_run_name(self, seed: int) -> str:
        return f"{self.stem}-{hash_values(self.lineage, self.steps)}-s{seed}"


def make_key(
    config: Experiment,
    backend: Backend,
    code: CodeInfo,
    invocation: float = 0,
    command_key: str | None = None,
) -> Key:
    """Runs of user code belong to the command `invocation`, unless they have a cache key."""
    label = re.sub(r"[^a-z0-9-]", "", f"{config.network.kind}-{config.task.label}".lower())
    common = str(backend), hash_source(backend, code.modules), code.digest
    if not code.own_code:
        return Key(label, hash_values(*common), config.steps, code)
    cache_key = "/".join(filter(None, (config.cache_key, command_key)))
    if cache_key and not code.copy_error:
        lineage = hash_values(*common, cache_key, *map(_hash_package, code.packages))
        return Key(label, lineage, config.steps, code, cache_key)
    command_id = hash_values(uuid.uuid4() if code.copy_error else invocation)[:10]
    lineage = hash_values(*common, code.variables, os.getcwd())
    return Key(label, lineage, config.steps, code, command_id=command_id)
