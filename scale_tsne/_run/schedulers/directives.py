"""Lines of a job's header. A user's directive replaces ours for the same resource."""

import re
from collections.abc import Sequence

from scale_tsne._engine.runtime.limits import binary_size

# Options that set one resource under different names. Any other option is a resource of its own.
_SAME = {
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
    "sge": {"memory": "mem_free m_mem_free virtual_free h_vmem s_vmem h_data mem", "time": "h_rt s_rt"},
}


def resources(kind: str, lines: Sequence[str]) -> set[str]:
    """What these directives set. Those that take a list, -l and LSF's -R, set each thing in the list."""
    names = []
    for line in lines:
        for option, value in re.findall(r"(?:^|\s)(--[\w-]+|-[A-Za-z]+)(.*?)(?=\s+--?[A-Za-z]|$)", line):
            if kind == "slurm":
                names.append(option if option.startswith("--") else option[:2])  # -c8 needs no space
            elif kind == "lsf" and option == "-R":
                sections = re.findall(r"(\w+)\[([^]]*)", value)
                names += [name + "[mem]" * bool(re.search(r"\bmem\s*=", inside)) for name, inside in sections]
            elif kind != "lsf" and option.startswith("-l"):
                names += re.findall(r"(?:^|,)\s*[\"']?(\w+)", option[2:] + value)
            else:
                names.append(option)
    same = {name: resource for resource, group in _SAME[kind].items() for name in group.split()}
    return {same.get(name, name) for name in names}


def merged(kind: str, header: str, directives: Sequence[str]) -> str:
    """Our header, less what the user's directives set, and then those."""
    theirs, lines = resources(kind, directives), header.splitlines()
    prefix = lines[0].split()[0]
    kept = [line for line in lines if not theirs & resources(kind, [line])]
    return "\n".join([*kept, *(f"{prefix} {directive}" for directive in directives)])


# How directives ask for memory; the first group is there if that is for each core. LSF's default unit is the site's.
_MEMORY = {
    "slurm": r"--mem(-per-cpu)?[= ]+(\d+[KMGT]?)",
    "pbs": r"\b(p)?mem=(\d+[KMGT])",
    "lsf": r"()(?:-M *|\bmem *= *)([\d.]+[KMGT])",
    "sge": r"\b(?:mem_free|virtual_free|(m_mem_free|[hs]_vmem|h_data|mem))=([\d.]+[KMGT])",
}


def asked_memory(kind: str, directives: Sequence[str], cores: int) -> int | None:
    """The bytes on each node that the directives ask for, if they do."""
    for per_core, size in re.findall(_MEMORY[kind], " ".join(directives), re.IGNORECASE)[-1:]:
        return binary_size(size + "M" * size.isdigit()) * (cores if per_core else 1) or None
    return None
