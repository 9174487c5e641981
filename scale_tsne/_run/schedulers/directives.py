"""Lines of a job's header. A user's directive replaces ours for the same resource."""

import re
from collections.abc import Sequence

from scale_tsne._engine.runtime.limits import binary_size

# Options that set one resource under different names. Any other option is a resource of its own.
_SYNONYMS = {
    "slurm": {
        "memory": "--mem --mem-per-cpu --mem-per-gpu",
        "cores": "-c --cpus-per-task --cpus-per-gpu",
        "time": "-t --time",
        "queue": "-p --partition",
        "account": "-A --account",
        "name": "-J --job-name",
        "output": "-o --output",
        "nodes": "-N --nodes",
        "tasks": "-n --ntasks",
        "requeue": "--requeue --no-requeue",
    },
    "pbs": {"memory": "mem pmem", "cores": "ncpus nodes procs"},
    "lsf": {"output": "-o -oo"},
    "sge": {
        "memory": "mem_free m_mem_free virtual_free h_vmem s_vmem h_data mem",
        "time": "h_rt s_rt",
    },
}
# How directives ask for memory. The first group is there if that is for each core.
# LSF's default unit is the site's.
_MEMORY = {
    "slurm": r"--mem(-per-cpu)?[= ]+(\d+[KMGT]?)",
    "pbs": r"\b(p)?mem=(\d+[KMGT])",
    "lsf": r"()(?:-M *|\bmem *= *)([\d.]+[KMGT])",
    "sge": r"\b(?:mem_free|virtual_free|(m_mem_free|[hs]_vmem|h_data|mem))=([\d.]+[KMGT])",
}
_OPTION_AND_VALUE = re.compile(r"(?:^|\s)(--[\w-]+|-[A-Za-z]+)(.*?)(?=\s+--?[A-Za-z]|$)")
_LSF_SECTION = re.compile(r"(\w+)\[([^]]*)")  # as in rusage[mem=4GB]
_NAME_IN_LIST = re.compile(r"(?:^|,)\s*[\"']?(\w+)")  # as in mem=4gb,walltime=1:00:00


def resources(kind: str, lines: Sequence[str]) -> set[str]:
    """What these directives set."""
    resource_of = {
        name: resource for resource, names in _SYNONYMS[kind].items() for name in names.split()
    }
    names: list[str] = []
    for line in lines:
        for option, value in _OPTION_AND_VALUE.findall(line):
            names += _names_set_by(kind, option, value)
    return {resource_of.get(name, name) for name in names}


def _names_set_by(kind: str, option: str, value: str) -> list[str]:
    """The options that take a list, -l and LSF's -R, set each thing in the list."""
    if kind == "slurm":
        return [option if option.startswith("--") else option[:2]]  # -c8 needs no space
    if kind == "lsf" and option == "-R":
        return [
            f"{section}[mem]" if re.search(r"\bmem\s*=", inside) else section
            for section, inside in _LSF_SECTION.findall(value)
        ]
    if kind != "lsf" and option.startswith("-l"):
        return _NAME_IN_LIST.findall(option.removeprefix("-l") + value)
    return [option]


def merged(kind: str, header: str, directives: Sequence[str]) -> str:
    """Our header, less what the user's directives set, and then those."""
    lines = header.splitlines()
    prefix = lines[0].split()[0]  # such as #SBATCH
    set_by_user = resources(kind, directives)
    ours = [line for line in lines if set_by_user.isdisjoint(resources(kind, [line]))]
    theirs = [f"{prefix} {directive}" for directive in directives]
    return "\n".join(ours + theirs)


def asked_memory(kind: str, directives: Sequence[str], cores: int) -> int | None:
    """The bytes on each node that the directives ask for, if they do. The last request counts."""
    requests = re.findall(_MEMORY[kind], " ".join(directives), re.IGNORECASE)
    if not requests:
        return None
    per_core, size = requests[-1]
    if size.isdigit():
        size += "M"  # SLURM's default unit
    asked = binary_size(size)
    if per_core:
        asked *= cores
    return asked or None
