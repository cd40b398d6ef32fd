"""Which jobs need GPUs, and giving parallel jobs on one machine their own. Imports no torch."""

import fcntl
import logging
import os
import stat
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models.driver import VISIBLE, visible_gpus
from steplens.runner.stage import Stage

_POLL_SECONDS = 0.5
_for_life = ExitStack()
_is_holding = False
_log = logging.getLogger(__name__)


def runs_model(facts: Stage, arguments: Mapping[str, Any]) -> bool:
    """Not if all of the job's models are functions, endpoints or recorded scores."""
    models = [each for each in map(arguments.get, ("policy", "prm")) if isinstance(each, Mapping)]
    loads = any(map(has_weights, models)) if models else not arguments.get("recorded")
    return facts.gpu and loads


def has_weights(spec: Any) -> bool:
    """Of a policy's or a scorer's spec, as JSON."""
    if not isinstance(spec, Mapping):
        return False
    return not spec.get("scorer", spec).keys() & {"function", "endpoint", "parts"}


def gpus_needed(facts: Stage, arguments: Mapping[str, Any], runtime: Runtime) -> int:
    if not runs_model(facts, arguments) or runtime.device in ("cpu", "mps"):
        return 0
    if not facts.engine or "endpoint" in arguments.get("policy", {}):
        return 1
    return runtime.gpus + (runtime.prm_gpu and has_weights(arguments.get("prm")))


def shared_gpus(runtime: Runtime) -> list[str]:
    """The GPUs that jobs divide among themselves, as CUDA_VISIBLE_DEVICES names them."""
    if runtime.device in ("cpu", "mps"):
        return []
    visible, first = visible_gpus(), runtime.device.partition(":")[2]
    return visible[int(first) :][: runtime.gpus + runtime.prm_gpu] if first else visible


@cache
def hold_gpus(count: int, runtime: Runtime) -> None:
    """Until this process ends, since their memory is only free then."""
    _for_life.enter_context(own_gpus(count, runtime))


def are_wanted() -> bool:
    """Whether this process holds GPUs while a job is waiting for some."""
    if not _is_holding:
        return False
    with suppress(OSError, InputError):
        waited = time.time() - (_lock_folder() / "wanted").stat().st_mtime
        return waited < 2 * _POLL_SECONDS
    return False


@contextmanager
def own_gpus(count: int, runtime: Runtime) -> Iterator[None]:
    """Wait for `count` free GPUs and hide the others. Enter it before torch is imported.

    A numbered device leaves no choice of GPUs, and hiding any would change what its number means.
    """
    global _is_holding
    gpus = shared_gpus(runtime) if count else []
    if 0 < len(gpus) < count:
        raise InputError(
            f"this job needs {count} GPUs but sees {len(gpus)} with runtime.device "
            f"{runtime.device}; lower runtime.gpus or the policy's own, or turn off runtime.prm_gpu"
        )
    if not gpus:
        yield
        return
    is_numbered = ":" in runtime.device
    if is_numbered:
        gpus = gpus[:count]
    with ExitStack() as locks:
        take = partial(_lock, gpus, count, runtime.jobs_per_gpu or 1, locks)
        if not (own := take()):
            _log.info("Waiting for %d of the GPUs %s", count, ",".join(gpus))
        while not own:
            # Idle workers end when they see this.
            (_lock_folder() / "wanted").touch()
            time.sleep(_POLL_SECONDS)
            own = take()
        _is_holding = True
        if not is_numbered:
            os.environ[VISIBLE] = ",".join(own)
        _log.info("Running on GPU %s", ",".join(own))
        yield


def keep_kernels_on_the_node() -> None:
    """Triton caches under the home folder, where jobs on a network file system race each other."""
    if "SLURM_JOB_ID" not in os.environ or "TRITON_CACHE_DIR" in os.environ:
        return
    with suppress(OSError, InputError):
        # Triton loads libraries from there, so it must be private and allow running code.
        folder = _private_folder(f"steplens-triton-{os.getuid()}")
        if not os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
            os.environ["TRITON_CACHE_DIR"] = str(folder)


def _lock_folder() -> Path:
    # SLURM may number each allocation's GPUs from 0.
    scope = os.environ.get("SLURM_JOB_ID", "local")
    return _private_folder(f"steplens-gpus-{os.getuid()}-{scope}")


def _private_folder(name: str) -> Path:
    """A temporary folder that only this user can enter. Anyone could have taken its name first."""
    folder = Path(tempfile.gettempdir(), name)
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise InputError(
            f"{folder}: must be a folder that is yours alone, but is a link, has another owner or "
            "is open to others; remove it, or set TMPDIR to a folder of your own"
        )
    return folder


def _lock(gpus: Sequence[str], count: int, jobs: int, locks: ExitStack) -> list[str]:
    """All or none, so that no two jobs wait for each other. A killed job's locks die with it.

    Each GPU has places for `jobs` jobs, and the first places of all are filled first.
    """
    folder = _lock_folder()
    own: list[str] = []
    for place, gpu in product(range(jobs), gpus):
        name = gpu.replace("/", "-")
        modes = {
            name: fcntl.LOCK_SH if jobs > 1 else fcntl.LOCK_EX,
            f"{name}.{place}": fcntl.LOCK_EX,
        }
        with ExitStack() as tried, suppress(BlockingIOError):
            for file, mode in modes.items():
                lock = tried.enter_context((folder / file).open("a+"))
                fcntl.flock(lock, mode | fcntl.LOCK_NB)
            locks.enter_context(tried.pop_all())
            own.append(gpu)
        if len(own) == count:
            return own
    locks.close()
    return []
