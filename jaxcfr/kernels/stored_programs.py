"""Compiled programs on disk, found by the shapes of their arguments.

JAX's own cache is a global setting, and finds a program by its lowered text, so even a hit pays for
tracing. The key here is all that tracing depends on: the arguments' structure and shapes, the
library's source, JAX's version and settings, and the CPU. A user's code is not in it, so programs
that could run any are never stored.

An entry is a zip file of XLA's executables. A damaged one fails its checksum, and is replaced.
"""

import contextlib
import dataclasses
import hashlib
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.stages import Lowered

import jaxcfr
from jaxcfr.kernels import runtime
from jaxcfr.kernels.compilation import compile_together
from jaxcfr.utils import cache
from jaxcfr.utils.output_files import replacing

_PACKAGE = Path(__file__).parents[1]


@dataclasses.dataclass(frozen=True)
class StoredProgram:
    """A program that stands in for `jax.stages.Compiled`, but takes only arrays on its devices.

    Attributes:
        executable: XLA's, which takes and gives the leaves.
        out_info: the pytree of its results, as shapes with their shardings.
    """

    executable: Any
    out_info: Any

    @property
    def output_shardings(self) -> Any:
        return jax.tree.map(lambda x: x.sharding, self.out_info)

    def __call__(self, *arguments: Any) -> Any:
        shapes, structure = jax.tree.flatten(self.out_info)
        leaves = runtime.execute(self.executable, jax.tree.leaves(arguments), shapes)
        return jax.tree.unflatten(structure, leaves)


def is_built_in(tree: Any) -> bool:
    """Whether a pytree holds none of the user's classes or functions, and so runs no such code."""

    def is_plain(data: Any) -> bool:
        if isinstance(data, tuple | list):
            return all(map(is_plain, data))
        return data is None or type(data) in (bool, int, float, str)

    def check(node: Any) -> bool:
        kind, data = node.node_data() or (tuple, None)
        package, *inner = kind.__module__.split(".")
        # The catalogue lies outside the source that a key covers.
        is_ours = package == "builtins" or (package == "jaxcfr" and inner[:1] != ["games"])
        return is_ours and is_plain(data) and all(map(check, node.children()))

    return check(jax.tree.structure(tree))


def stored_programs(
    lower_all: Callable[[], Sequence[Lowered]],
    arguments: Any,
    results: Sequence[Any],
    options: Sequence[dict[str, Any]],
) -> Sequence[Any]:
    """Load some programs from the disk, or else compile and store them.

    Args:
        lower_all: lowers them with `keep_unused`, so that each takes all of its arguments.
        arguments: the pytree of shapes, with shardings, from which they and `results` follow.
        results: each program's `out_info`.
        options: each program's, for XLA's compiler.
    """
    devices = runtime.devices_of(jax.tree.leaves(arguments)[0].sharding)
    path = _entry(arguments, results, options, devices)
    if not (executables := path and _read(path, devices, len(results))):
        lowered = dict(zip(lower_all(), options, strict=True))
        if path is None or not all(map(runtime.takes_only_its_arguments, lowered)):
            return list(compile_together([*lowered], lambda x: x.compile(lowered[x])))
        executables = compile_together(
            [*lowered], lambda x: runtime.compile_afresh(x, devices, lowered[x])
        )
        _write(path, executables)
    return list(map(StoredProgram, executables, results))


def _entry(arguments: Any, results: Any, options: Any, devices: Sequence[Any]) -> Path | None:
    """The file for these programs, or None if they are not to be stored."""
    is_local_cpu = devices[0].platform == "cpu" and jax.process_count() == 1
    if not (is_local_cpu and is_built_in(arguments) and (folder := _folder())):
        return None
    if not (source := _source_digest()):
        return None
    facts = jax.tree.flatten((arguments, results)), options, runtime.compiler_facts(devices), source
    return folder / cache.OUR_ENTRIES.replace("*", hashlib.sha256(repr(facts).encode()).hexdigest())


def _read(path: Path, devices: Sequence[Any], count: int) -> list[Any]:
    """An entry's executables, or none if it is missing or damaged."""
    # A damaged zip file can raise nearly anything, and whatever the fault, compiling mends it.
    with contextlib.suppress(Exception), zipfile.ZipFile(path) as entry:
        return [runtime.load_executable(entry.read(str(i)), devices) for i in range(count)]
    return []


def _write(path: Path, executables: Sequence[Any]) -> None:
    """Store an entry if the folder can be written, and keep our entries within the limit."""
    limit = cache.size_limit()
    with contextlib.suppress(OSError, ValueError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, "wb") as file, zipfile.ZipFile(file, "w") as entry:
            for number, executable in enumerate(executables):
                entry.writestr(str(number), executable.serialize())
        cache.trim(cache.entries(path.parent, cache.OUR_ENTRIES), limit)


def _folder() -> Path | None:
    """JAX's cache folder if it has one on this machine, or else ours. None if it is turned off."""
    given = jax.config.values["jax_compilation_cache_dir"]
    if not jax.config.values["jax_enable_compilation_cache"] or given == "":
        return None
    return cache.default_folder() if given is None or "://" in given else Path(given)


def _source_digest() -> str | None:
    """None if the files may not be the code that runs, as after an upgrade under a live process."""
    digest, paths = hashlib.sha256(), sorted(_PACKAGE.rglob("[!.]*.py"))  # no editor's lock files
    try:
        for path in paths:
            digest.update(path.read_bytes())
        # An installer may backdate a file's mtime, but not its ctime.
        changed = [max(status.st_mtime, status.st_ctime) for status in map(Path.stat, paths)]
    except OSError:
        return None
    return digest.hexdigest() if changed and max(changed) < jaxcfr._IMPORTED_AT else None
