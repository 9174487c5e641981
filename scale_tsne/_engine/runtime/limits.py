"""How much memory is really free: on the machine, in the cgroup, and in a batch job."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

# In bytes. Our job scripts set it, since only SLURM tells every job its request.
JOB_MEMORY = "SCALE_TSNE_JOB_MEMORY"
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUP = Path("/proc/self/cgroup")
_UNITS = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


class _CgroupNames(NamedTuple):
    """What a version of cgroups calls its files, and the counts of cached bytes in memory.stat."""

    limits: tuple[str, ...]
    usage: str
    cached: str


_VERSION_1 = _CgroupNames(
    limits=("memory.limit_in_bytes",),
    usage="memory.usage_in_bytes",
    cached=r"^total_(?:in)?active_file (\d+)",
)
_VERSION_2 = _CgroupNames(
    limits=("memory.max", "memory.high"),
    usage="memory.current",
    cached=r"^(?:in)?active_file (\d+)",
)


def available_memory() -> int:
    """What this process can still take."""
    machine = psutil.virtual_memory()
    process = psutil.Process()
    own = process.memory_info()
    if hasattr(machine, "wired"):
        # macOS counts as taken what it would compress or drop at once.
        # So there only wired memory is out of reach.
        room = [machine.total - machine.wired - own.rss]
    else:
        room = [machine.available]
    room += [request - own.rss for request in _requests() if request]
    if psutil.LINUX:  # schedulers set these limits
        for resource, used in ((psutil.RLIMIT_RSS, own.rss), (psutil.RLIMIT_AS, own.vms)):
            soft_limit, _ = process.rlimit(resource)
            if soft_limit > 0:
                room.append(soft_limit - used)
    room += _room_in_cgroups()
    return int(min(room))


def is_in_memory(folder: Path) -> bool:
    resolved = folder.resolve()
    mounts = psutil.disk_partitions(all=True)
    around = [mount for mount in mounts if resolved.is_relative_to(mount.mountpoint)]
    if not around:
        return False
    # Of two mounts at one place, the later hides the earlier.
    innermost = max(reversed(around), key=lambda mount: len(mount.mountpoint))
    return innermost.fstype in ("tmpfs", "ramfs")


def binary_size(text: str) -> int:
    """The bytes of the first size in a scheduler's words, such as 8gb or 9.2G; 0 without one."""
    found = re.search(r"(\d+(?:\.\d+)?)([kmgt])", text, re.IGNORECASE)
    if not found:
        return 0
    number, unit = found.groups()
    return int(float(number) * _UNITS[unit.lower()])


def _requests() -> list[int]:
    """The bytes that this job asked for, by each source. One that tells nothing gives 0."""
    ours = _number_in(JOB_MEMORY)
    slurm_mebibytes = _number_in("SLURM_MEM_PER_NODE")
    if not slurm_mebibytes:
        slurm_mebibytes = _number_in("SLURM_MEM_PER_CPU") * _number_in("SLURM_CPUS_ON_NODE")
    of_sge = binary_size(os.environ.get("SGE_HGR_m_mem_free", ""))  # noqa: SIM112
    requests = [ours, slurm_mebibytes * _UNITS["m"], of_sge]
    pbs_job = os.environ.get("PBS_JOBID")
    if pbs_job and not ours:
        requests.append(_asked_of_pbs(pbs_job))
    return requests


def _number_in(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdigit() else 0


@cache
def _asked_of_pbs(job: str) -> int:
    """The bytes for each node."""
    try:
        answer = subprocess.run(["qstat", "-f", job], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.SubprocessError):  # many sites keep qstat off their nodes
        return 0
    asked = dict(re.findall(r"Resource_List\.(mem|nodect) = (\w+)", answer.stdout))
    nodes = max(int(asked.get("nodect", 1)), 1)
    return binary_size(asked.get("mem", "")) // nodes


def _room_in_cgroups() -> Iterator[int]:
    """Under each limit of this process's cgroup, and of those above it."""
    if not _OWN_CGROUP.exists():
        return
    for line in _OWN_CGROUP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            names = _VERSION_2
        elif "memory" in controllers.split(","):
            names = _VERSION_1
        else:
            continue
        for group in (Path(path), *Path(path).parents):
            folder = _CGROUPS.joinpath(controllers, *group.parts[1:])
            with suppress(OSError):
                yield from _room_in_cgroup(folder, names)


def _room_in_cgroup(folder: Path, names: _CgroupNames) -> list[int]:
    """Cached files give way, and so are free."""
    limits = [(folder / name).read_text().strip() for name in names.limits]
    used = (folder / names.usage).read_text()
    statistics = (folder / "memory.stat").read_text()
    cached = sum(int(size) for size in re.findall(names.cached, statistics, re.MULTILINE))
    return [int(limit) - int(used) + cached for limit in limits if limit.isdigit()]
