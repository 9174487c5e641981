"""Job scripts. dask-jobqueue knows the schedulers' headers; it quotes nothing, so that is done here.

No path goes into a header, where each scheduler has its own rules for quotes: jobs are submitted from the folder
that takes their output.
"""

import math
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from .._runtime.memory import Estimate
from .site import Site
from .spec import Batch, Sge, Slurm

HEADROOM = 1.3  # a request that comes from the estimate is this much larger
WORKER_HEADROOM = 2.0  # Dask spills at 60% of a worker's limit and pauses it at 80%
LIMIT_SHARE = 0.95  # of a worker job's request; the rest is for the process that restarts the worker
SLACK = 2**30  # for what does not grow with the cells: the Dask scheduler, readers, the covariance of genes, the plot
_MIB = 2**20


def job_folder(site: Site) -> Path:
    return site.workdir / "jobs"


def key_folder(site: Site) -> Path:
    return site.workdir / "tls"


def warning_time(cluster: Slurm) -> int:
    """How many seconds before the walltime SLURM is asked to warn the job."""
    return min(300, _whole_minutes(cluster.walltime) * 60 // 4)


def job_class(cluster: Batch) -> Any:
    from dask_jobqueue import lsf, pbs, sge, slurm

    return {"slurm": slurm.SLURMJob, "pbs": pbs.PBSJob, "lsf": lsf.LSFJob, "sge": sge.SGEJob}[cluster.type]


def driver_memory(cluster: Batch, estimate: Estimate) -> int:
    shares_node = isinstance(cluster, Slurm) and cluster.nodes > 1
    needed = SLACK + HEADROOM * estimate.driver + shares_node * WORKER_HEADROOM * estimate.worker / LIMIT_SHARE
    return cluster.memory or math.ceil(needed)


def driver_script(site: Site, cluster: Batch, estimate: Estimate) -> str:
    directives, first_lines = _output(site, cluster, _name(site))
    if isinstance(cluster, Slurm):
        # B: sends the warning to the script's own process, which `exec` makes Python.
        directives += ["--requeue", "--open-mode=append", f"--signal=B:USR1@{warning_time(cluster)}"]
        directives += [f"--nodes={cluster.nodes}", "--ntasks-per-node=1"]
    elif isinstance(cluster, Sge):
        directives += ["-notify"]
    memory = driver_memory(cluster, estimate)
    request = _request(cluster, _name(site), cluster.cores, memory, cluster.walltime, cluster.queue, directives)
    skip = {"job_directives_skip": ["#SBATCH -n 1"]} if isinstance(cluster, Slurm) else {}
    header = job_class(cluster)(name="driver", **request, **skip).job_header
    command = shlex.join([sys.executable, "-m", "scale_tsne", "run", str(site.file)])
    return "\n".join(["#!/usr/bin/env bash", header, "", *first_lines, *cluster.setup, f"exec {command}", ""])


def worker_job(site: Site, cluster: Batch, estimate: Estimate, address: str, ended: Path) -> Any:
    """One of dask-jobqueue's jobs, not yet started. It is named after `ended`, a file that it makes as it ends."""
    workers = cluster.workers
    assert workers
    memory = workers.memory or SLACK + math.ceil(WORKER_HEADROOM * estimate.worker / LIMIT_SHARE)
    walltime, queue = workers.walltime or cluster.walltime, workers.queue or cluster.queue
    name = f"{_name(site)}-worker"
    directives, first_lines = _output(site, cluster, name)
    on_exit = shlex.join(["trap", f"touch {shlex.quote(str(ended))} 2>/dev/null", "EXIT"])
    return job_class(cluster)(
        shlex.quote(address),
        name=ended.name,
        python=shlex.join(_worker_python(cluster)),
        shebang="#!/usr/bin/env bash",
        job_script_prologue=[*first_lines, on_exit, *cluster.setup, f"cd {shlex.quote(str(job_folder(site)))}"],
        worker_extra_args=_worker_options(cluster),
        **_request(cluster, name, workers.cores, memory, walltime, queue, directives),
    )


def srun_command(cluster: Slurm, estimate: Estimate, address: str) -> list[str]:
    """Starts one worker on each node of the allocation that this process runs in."""
    limit = int(LIMIT_SHARE * (driver_memory(cluster, estimate) - estimate.driver))
    return [
        *("srun", "--overlap", f"--nodes={cluster.nodes}", f"--ntasks={cluster.nodes}", "--ntasks-per-node=1"),
        *(f"--cpus-per-task={cluster.cores}", *_worker_python(cluster), "-m", "distributed.cli.dask_worker", address),
        *("--nthreads", str(cluster.cores), "--memory-limit", str(limit), "--death-timeout", "60"),
        *_worker_options(cluster),
    ]


def _worker_options(cluster: Batch) -> list[str]:
    options = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    if cluster.interface:
        options += ["--interface", cluster.interface]
    return [*options, "--protocol", "tls" if cluster.tls else "tcp"]


def _worker_python(cluster: Batch) -> list[str]:
    """Run from the job folder. Dask's flags make paths absolute, and it misreads those that hold a newline."""
    files = {"CA_FILE": "cert.pem", "WORKER__CERT": "cert.pem", "WORKER__KEY": "key.pem"}
    settings = [f"DASK_DISTRIBUTED__COMM__TLS__{name}=../tls/{file}" for name, file in files.items()]
    return ["env", *settings, sys.executable] if cluster.tls else [sys.executable]


def _name(site: Site) -> str:
    return "tsne-" + re.sub(r"[^A-Za-z0-9_-]+", "_", site.file.stem)[:40]


def _output(site: Site, cluster: Batch, name: str) -> tuple[list[str], list[str]]:
    """The directives and first lines that send a job's output to the job folder."""
    if isinstance(cluster, Slurm) and re.search(r"[%\\]", str(job_folder(site).resolve())):
        # SLURM would read the folder's name as a pattern, and fail the job.
        return ["--output=/dev/null"], [f'exec >>"{name}-$SLURM_JOB_ID.log" 2>&1']
    directives = {"slurm": [f"--output={name}-%j.log"], "lsf": [f"-o {name}-%J.log"], "pbs": ["-j oe"], "sge": []}
    return directives[cluster.type], []


def _whole_minutes(seconds: int) -> int:
    return math.ceil(seconds / 60)


def _request(
    cluster: Batch, name: str, cores: int, memory: int, walltime: int, queue: str | None, directives: list[str]
) -> dict[str, Any]:
    """Arguments for a job class of dask-jobqueue. Every rounding is upwards."""
    mebibytes = math.ceil(memory / _MIB)
    hours, minutes = divmod(_whole_minutes(walltime), 60)
    request = {"walltime": f"{hours:02}:{minutes:02}:00", "queue": queue}
    specific: dict[str, Any]
    if isinstance(cluster, Slurm):
        specific = {"account": cluster.account, "job_cpu": cores, "job_mem": f"{mebibytes}M"}
    elif isinstance(cluster, Sge):  # memory is asked for per slot
        specific = {"project": cluster.account, "resource_spec": f"mem_free={math.ceil(mebibytes / cores)}M"}
        directives = ["-S /bin/bash", *[f"-pe {cluster.parallel_environment} {cores}"] * (cores > 1), *directives]
    elif cluster.type == "pbs":
        specific = {"account": cluster.account, "resource_spec": f"select=1:ncpus={cores}:mem={mebibytes}mb"}
        directives = ["-S /bin/bash", *directives]
    else:
        specific = {"project": cluster.account, "ncpus": cores, "mem": memory, "walltime": f"{hours:02}:{minutes:02}"}
    worker = {"cores": cores, "processes": 1, "memory": int(LIMIT_SHARE * memory)}
    return request | specific | worker | {"job_name": name, "job_extra_directives": [*directives, *cluster.directives]}
