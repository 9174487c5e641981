"""Job scripts. dask-jobqueue knows the schedulers' headers; it quotes nothing, so that is done here.

No path goes into a header, where each scheduler has its own rules for quotes: jobs are submitted from the folder
that takes their output.
"""

import math
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.limits import JOB_MEMORY

from . import directives as header_lines
from .jobqueue import jobqueue
from .settings import Batch, Sge, Slurm, WorkerJobs
from .site import Site

if TYPE_CHECKING:
    from dask_jobqueue.core import Job

HEADROOM = 1.3  # a request that comes from the estimate is this much larger
WORKER_HEADROOM = 2.0  # Dask spills at 60% of a worker's limit and pauses it at 80%
LIMIT_SHARE = 0.95  # of a worker job's request; the rest is for the process that restarts the worker
SLACK = 2**30  # for what does not grow with the cells: the Dask scheduler, readers, the covariance of genes, the plot
# A job would get these from the one that submits it, beside its own request.
NOT_INHERITED = (JOB_MEMORY, "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU")
_MIB = 2**20
_NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_PRIVATE = Path(".scale-tsne-ATTEMPT")  # stands for an attempt's own folder in a dry run
JOB_ID_VARIABLES = {"slurm": "SLURM_JOB_ID", "pbs": "PBS_JOBID", "lsf": "LSB_JOBID", "sge": "JOB_ID"}


def job_folder(site: Site) -> Path:
    return site.workdir / "jobs"


def warning_time(cluster: Batch) -> int:
    """How many seconds before the walltime the scheduler is asked to warn the job."""
    return min(300, _whole_minutes(cluster.walltime) * 60 // 4)


def job_class(cluster: Batch) -> type["Job"]:
    return getattr(jobqueue(), f"{cluster.type.upper()}Cluster").job_cls


def driver_memory(cluster: Batch, estimate: Estimate) -> int:
    beside_it = WORKER_HEADROOM * estimate.worker / LIMIT_SHARE if cluster.worker_nodes else 0
    needed = SLACK + HEADROOM * estimate.driver + beside_it
    return _directed_memory(cluster, cluster.cores) or cluster.memory or math.ceil(needed)


def driver_script(site: Site, cluster: Batch, estimate: Estimate) -> str:
    directives, first_lines = _output(site, cluster, _name(site))
    if isinstance(cluster, Slurm):
        # B: sends the warning to the script's own process, which `exec` makes Python.
        directives += ["--requeue", "--open-mode=append", f"--signal=B:USR1@{warning_time(cluster)}"]
        directives += [f"--nodes={cluster.nodes}", "--ntasks-per-node=1"]
    elif isinstance(cluster, Sge):
        # -notify covers qdel only. At the hard limit there is no warning; at the soft one it is SIGUSR1.
        directives += ["-notify", f"-l s_rt={60 * _whole_minutes(cluster.walltime) - warning_time(cluster)}"]
    memory = driver_memory(cluster, estimate)
    request = _request(cluster, _name(site), cluster.cores, memory, cluster.walltime, cluster.queue, directives)
    skip = {"job_directives_skip": ["#SBATCH -n 1"]} if isinstance(cluster, Slurm) else {}
    header = _job_class_for(site, cluster)(name="driver", **request, **skip).job_header
    if "memory" not in header_lines.resources(cluster.type, cluster.directives) or _directed_memory(cluster, 1):
        first_lines += [] if isinstance(cluster, Slurm) else [f"export {JOB_MEMORY}={memory}"]
    command = shlex.join([sys.executable, "-m", "scale_tsne", "run", str(site.file)])
    return "\n".join(["#!/usr/bin/env bash", header, "", *first_lines, *cluster.setup, f"exec {command}", ""])


def worker_options(site: Site, cluster: Batch, estimate: Estimate, private: Path) -> dict[str, object]:
    """Arguments for dask-jobqueue's cluster. `private`, in the job folder, has the keys; each job signs off there."""
    workers = cluster.workers or WorkerJobs()
    needed = SLACK + math.ceil(WORKER_HEADROOM * estimate.worker / LIMIT_SHARE)
    memory = _directed_memory(cluster, workers.cores) or workers.memory or needed
    walltime, queue = workers.walltime or cluster.walltime, workers.queue or cluster.queue
    name = f"{_name(site)}-worker"
    directives, first_lines = _output(site, cluster, name)
    sign_off = f'touch {shlex.quote(str(private))}/"ended-${JOB_ID_VARIABLES[cluster.type]}" 2>/dev/null'
    on_exit = shlex.join(["trap", sign_off, "EXIT"])
    return {
        "job_cls": _job_class_for(site, cluster),
        "protocol": "tls" if cluster.tls else "tcp",
        "interface": cluster.interface,
        "python": shlex.join(_worker_python(cluster, private)),
        "shebang": "#!/usr/bin/env bash",
        "job_script_prologue": [*first_lines, on_exit, *cluster.setup, f"cd {shlex.quote(str(job_folder(site)))}"],
        "worker_extra_args": _NO_DASHBOARD,
        **_request(cluster, name, workers.cores, memory, walltime, queue, directives),
    }


def worker_job(site: Site, cluster: Batch, estimate: Estimate, address: str, private: Path) -> "Job":
    """A job like those that the driver will submit."""
    options = worker_options(site, cluster, estimate, private)
    del options["job_cls"]
    return _job_class_for(site, cluster)(address, name="worker-0", **options)


def srun_command(cluster: Batch, estimate: Estimate, address: str, private: Path = _PRIVATE) -> list[str]:
    """Starts one worker on each node of the allocation that this process runs in."""
    nodes = cluster.worker_nodes
    limit = int(LIMIT_SHARE * max(driver_memory(cluster, estimate) - estimate.driver, estimate.worker))
    return [
        *("srun", "--overlap", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"),
        *(f"--cpus-per-task={cluster.cores}", *_worker_python(cluster, private), "-m", "distributed.cli.dask_worker"),
        *(address, "--nthreads", str(cluster.cores), "--memory-limit", str(limit), "--death-timeout", "60"),
        *(*_NO_DASHBOARD, "--protocol", "tls" if cluster.tls else "tcp"),
        *(["--interface", cluster.interface] if cluster.interface else []),
    ]


def describe_jobs(site: Site, estimate: Estimate, with_driver: bool) -> str:
    """The scripts of a batch cluster, for a dry run."""
    cluster, parts = site.cluster, []
    if not isinstance(cluster, Batch):
        return ""
    address = f"{'tls' if cluster.tls else 'tcp'}://DRIVER:PORT"
    if with_driver:
        parts.append(f"# The driver's job\n{driver_script(site, cluster, estimate)}")
    if cluster.workers:
        script = worker_job(site, cluster, estimate, address, job_folder(site) / _PRIVATE).job_script()
        parts.append(f"# A worker's job; the driver submits {cluster.workers.jobs}\n{script}")
    elif cluster.worker_nodes:
        parts.append(f"# The driver starts its workers with\n{shlex.join(srun_command(cluster, estimate, address))}\n")
    return "\n".join(parts)


def _job_class_for(site: Site, cluster: Batch) -> type["Job"]:
    """dask-jobqueue's job, with the user's directives, and submitted as the driver's is: piped, in the job folder."""
    from distributed.core import Status

    base = job_class(cluster)
    piped = f'cd "$0" && unset {" ".join(NOT_INHERITED)} && exec {base.submit_command} < "$1"'

    class PipedJob(base):  # type: ignore[valid-type, misc]
        submit_command = shlex.join(["sh", "-c", piped, str(job_folder(site))])

        def __init__(self, *arguments: object, **options: object) -> None:
            super().__init__(*arguments, **options)
            self.job_header: str = header_lines.merged(cluster.type, self.job_header, cluster.directives)

        async def close(self) -> None:
            await super().close()
            self.status = Status.closed  # Dask's cluster insists on it

    return PipedJob


def _worker_python(cluster: Batch, private: Path) -> list[str]:
    """Run from the job folder. Dask's flags make paths absolute, and it misreads those that hold a newline."""
    files = {"CA_FILE": "cert.pem", "WORKER__CERT": "cert.pem", "WORKER__KEY": "key.pem"}
    settings = [f"DASK_DISTRIBUTED__COMM__TLS__{name}={private.name}/{file}" for name, file in files.items()]
    return ["env", *settings, sys.executable] if cluster.tls else [sys.executable]


def _directed_memory(cluster: Batch, cores: int) -> int | None:
    return header_lines.asked_memory(cluster.type, cluster.directives, cores)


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
) -> dict[str, object]:
    """Arguments for a job class of dask-jobqueue. Every rounding is upwards."""
    mebibytes = math.ceil(memory / _MIB)
    hours, minutes = divmod(_whole_minutes(walltime), 60)
    request = {"walltime": f"{hours:02}:{minutes:02}:00", "queue": queue}
    if isinstance(cluster, Slurm):
        specific: dict[str, object] = {"account": cluster.account, "job_cpu": cores, "job_mem": f"{mebibytes}M"}
    elif isinstance(cluster, Sge):  # mem_free is what the host must have free, whatever the number of slots
        specific = {"project": cluster.account, "resource_spec": f"mem_free={mebibytes}M"}
        directives = ["-S /bin/bash", *[f"-pe {cluster.parallel_environment} {cores}"] * (cores > 1), *directives]
    elif cluster.type == "pbs":
        specific = {"account": cluster.account, "resource_spec": f"select=1:ncpus={cores}:mem={mebibytes}mb"}
        directives = ["-S /bin/bash", *directives]
        theirs = header_lines.resources("pbs", cluster.directives)
        if theirs & {"memory", "cores"}:  # PBS takes neither beside a select statement
            specific["resource_spec"] = f"ncpus={cores}"
            directives.append(f"-l mem={mebibytes}mb")
    else:  # -M only limits the job; rusage keeps other jobs off its memory
        specific = {"project": cluster.account, "ncpus": cores, "mem": memory, "walltime": f"{hours:02}:{minutes:02}"}
        specific["use_stdin"] = False  # its own piping throws away LSF's reason for a refusal
        directives = [f'-R "rusage[mem={mebibytes}MB]"', *directives]
    worker = {"cores": cores, "processes": 1, "memory": int(LIMIT_SHARE * memory)}
    return request | specific | worker | {"job_name": name, "job_extra_directives": directives}
