"""How much memory is really free: on the machine, in the cgroup, and in a batch job."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

JOB_MEMORY = "SCALE_TSNE_JOB_MEMORY"  # bytes; our job scripts set it, since only SLURM tells every job its request
_CGROUPS, _OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def available_memory() -> int:
    """What this process can still take."""
    machine, own = psutil.virtual_memory(), psutil.Process().memory_info()
    # macOS counts as taken what it would compress or drop at once, so there only wired memory is out of reach.
    room = [machine.total - machine.wired - own.rss if hasattr(machine, "wired") else machine.available]
    room += [request - own.rss for request in _requests() if request]
    for name, used in (("RLIMIT_RSS", own.rss), ("RLIMIT_AS", own.vms)) if psutil.LINUX else ():  # set by schedulers
        room += [limit - used] if (limit := psutil.Process().rlimit(getattr(psutil, name))[0]) > 0 else []
    return int(min([*room, *_room_in_cgroups()]))


def is_in_memory(folder: Path) -> bool:
    mounts = [each for each in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(each.mountpoint)]
    return bool(mounts) and max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype in ("tmpfs", "ramfs")


def binary_size(text: str) -> int:
    """The bytes of the first size in a scheduler's words, such as 8gb or 9.2G; 0 if there is none."""
    found = re.search(r"(\d+(?:\.\d+)?)([kmgt])", text, re.IGNORECASE)
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2].lower())) if found else 0


def _requests() -> list[int]:
    names = JOB_MEMORY, "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"
    ours, per_node, per_cpu, cpus = (int(text) if (text := os.environ.get(name, "")).isdigit() else 0 for name in names)
    of_pbs = _asked_of_pbs(job) if not ours and (job := os.environ.get("PBS_JOBID")) else 0
    return [ours, (per_node or per_cpu * cpus) * 2**20, binary_size(os.environ.get("SGE_HGR_m_mem_free", "")), of_pbs]  # noqa: SIM112


@cache
def _asked_of_pbs(job: str) -> int:
    with suppress(OSError, subprocess.SubprocessError):  # many sites keep qstat off their nodes
        answer = subprocess.run(["qstat", "-f", job], capture_output=True, text=True, timeout=10).stdout
        asked = dict(re.findall(r"Resource_List\.(mem|nodect) = (\w+)", answer))
        return binary_size(asked.get("mem", "")) // max(int(asked.get("nodect", 1)), 1)
    return 0


def _room_in_cgroups() -> Iterator[int]:
    """In this process's cgroup and those above it, in version 1 or 2. Cached files give way, and so are free."""
    for line in _OWN_CGROUP.read_text().splitlines() if _OWN_CGROUP.exists() else []:
        _, controllers, path = line.split(":", 2)
        names = ("limit_in_bytes", "usage_in_bytes") if controllers else ("max", "high", "current")
        for group in (
            (Path(path), *Path(path).parents) if controllers == "" or "memory" in controllers.split(",") else ()
        ):
            with suppress(OSError):
                folder = _CGROUPS.joinpath(controllers, *group.parts[1:])
                *limits, used, facts = ((folder / f"memory.{name}").read_text().strip() for name in (*names, "stat"))
                cached = sum(
                    map(int, re.findall(rf"^{'total_' * bool(controllers)}(?:in)?active_file (\d+)", facts, re.M))
                )
                yield from (int(limit) - int(used) + cached for limit in limits if limit.isdigit())
