"""Job scripts. dask-jobqueue knows the schedulers' headers, but quoting is left to this file.

No path goes into a header, where each scheduler has its own rules for quotes: jobs are submitted
from the folder that takes their output.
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
LIMIT_SHARE = 0.95  # of a worker job's request; the rest is for the process that restarts it
# For what does not grow with the cells: the Dask scheduler, readers, genes' covariance, the plot.
SLACK = 2**30
# A job would get these from the one that submits it, beside its own request.
NOT_INHERITED = (JOB_MEMORY, "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU")
JOB_ID_VARIABLES = {
    "slurm": "SLURM_JOB_ID",
    "pbs": "PBS_JOBID",
    "lsf": "LSB_JOBID",
    "sge": "JOB_ID",
}

_MIB = 2**20
_EARLIEST_WARNING = 300  # seconds before the walltime
_LONGEST_NAME = 40  # characters of the workflow's name in a job's
_SHEBANG = "#!/usr/bin/env bash"
_NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_PRIVATE = Path(".scale-tsne-ATTEMPT")  # stands for an attempt's own folder in a dry run


def job_folder(site: Site) -> Path:
    return site.workdir / "jobs"


def warning_time(cluster: Batch) -> int:
    """How many seconds before the walltime the scheduler is asked to warn the job."""
    quarter_of_walltime = _whole_minutes(cluster.walltime) * 60 // 4
    return min(_EARLIEST_WARNING, quarter_of_walltime)


def job_class(cluster: Batch) -> type["Job"]:
    return getattr(jobqueue(), f"{cluster.type.upper()}Cluster").job_cls


def driver_memory(cluster: Batch, estimate: Estimate) -> int:
    needed = SLACK + HEADROOM * estimate.driver
    if cluster.worker_nodes:  # a worker shares the driver's node
        needed += _room_for_worker(estimate)
    return _directed_memory(cluster, cluster.cores) or cluster.memory or math.ceil(needed)


def driver_script(site: Site, cluster: Batch, estimate: Estimate) -> str:
    name = _name(site)
    memory = driver_memory(cluster, estimate)
    directives, first_lines = _output(site, cluster, name)
    directives += _driver_directives(cluster)
    request = _request(
        cluster, name, cluster.cores, memory, cluster.walltime, cluster.queue, directives
    )
    if isinstance(cluster, Slurm):
        request["job_directives_skip"] = ["#SBATCH -n 1"]
    elif _memory_is_known(cluster):  # only SLURM tells a job its request
        first_lines.append(f"export {JOB_MEMORY}={memory}")
    header = _job_class_for(site, cluster)(name="driver", **request).job_header
    command = shlex.join([sys.executable, "-m", "scale_tsne", "run", str(site.file)])
    return "\n".join([_SHEBANG, header, "", *first_lines, *cluster.setup, f"exec {command}", ""])


def _driver_directives(cluster: Batch) -> list[str]:
    """Those that only the driver's job has, such as for the warning before its walltime."""
    if isinstance(cluster, Slurm):
        return [
            "--requeue",
            "--open-mode=append",
            # B: sends the warning to the script's own process, which `exec` makes Python.
            f"--signal=B:USR1@{warning_time(cluster)}",
            f"--nodes={cluster.nodes}",
            "--ntasks-per-node=1",
        ]
    if isinstance(cluster, Sge):
        # -notify covers qdel only. The hard limit gives no warning; the soft one sends SIGUSR1.
        soft_limit = 60 * _whole_minutes(cluster.walltime) - warning_time(cluster)
        return ["-notify", f"-l s_rt={soft_limit}"]
    return []


def worker_options(
    site: Site, cluster: Batch, estimate: Estimate, private: Path
) -> dict[str, object]:
    """Arguments for dask-jobqueue's cluster.

    `private`, in the job folder, has the keys. Each job leaves a file there as it ends.
    """
    workers = cluster.workers or WorkerJobs()
    needed = SLACK + math.ceil(_room_for_worker(estimate))
    memory = _directed_memory(cluster, workers.cores) or workers.memory or needed
    walltime = workers.walltime or cluster.walltime
    queue = workers.queue or cluster.queue
    name = f"{_name(site)}-worker"
    directives, first_lines = _output(site, cluster, name)

    job_id = f"${JOB_ID_VARIABLES[cluster.type]}"
    mark_as_ended = f'touch {shlex.quote(str(private))}/"ended-{job_id}" 2>/dev/null'
    prologue = [
        *first_lines,
        shlex.join(["trap", mark_as_ended, "EXIT"]),
        *cluster.setup,
        shlex.join(["cd", str(job_folder(site))]),
    ]
    return {
        "job_cls": _job_class_for(site, cluster),
        "protocol": _protocol(cluster),
        "interface": cluster.interface,
        "python": shlex.join(_worker_python(cluster, private)),
        "shebang": _SHEBANG,
        "job_script_prologue": prologue,
        "worker_extra_args": _NO_DASHBOARD,
        **_request(cluster, name, workers.cores, memory, walltime, queue, directives),
    }


def worker_job(
    site: Site, cluster: Batch, estimate: Estimate, address: str, private: Path
) -> "Job":
    """A job like those that the driver will submit."""
    options = worker_options(site, cluster, estimate, private)
    del options["job_cls"]
    return _job_class_for(site, cluster)(address, name="worker-0", **options)


def srun_command(
    cluster: Batch, estimate: Estimate, address: str, private: Path = _PRIVATE
) -> list[str]:
    """Starts one worker on each node of the allocation that this process runs in."""
    nodes = cluster.worker_nodes
    left_by_driver = driver_memory(cluster, estimate) - estimate.driver
    limit = int(LIMIT_SHARE * max(left_by_driver, estimate.whole_worker))

    srun = ["srun", "--overlap", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
    srun.append(f"--cpus-per-task={cluster.cores}")

    worker = [*_worker_python(cluster, private), "-m", "distributed.cli.dask_worker", address]
    worker += ["--nthreads", str(cluster.cores), "--memory-limit", str(limit)]
    worker += ["--death-timeout", "60", *_NO_DASHBOARD, "--protocol", _protocol(cluster)]
    if cluster.interface:
        worker += ["--interface", cluster.interface]
    return srun + worker


def describe_jobs(site: Site, estimate: Estimate, with_driver: bool) -> str:
    """The scripts of a batch cluster, for a dry run."""
    cluster = site.cluster
    if not isinstance(cluster, Batch):
        return ""
    address = f"{_protocol(cluster)}://DRIVER:PORT"
    parts = []
    if with_driver:
        parts.append(f"# The driver's job\n{driver_script(site, cluster, estimate)}")
    if cluster.workers:
        job = worker_job(site, cluster, estimate, address, job_folder(site) / _PRIVATE)
        heading = f"# A worker's job; the driver submits {cluster.workers.jobs}"
        parts.append(f"{heading}\n{job.job_script()}")
    elif cluster.worker_nodes:
        command = shlex.join(srun_command(cluster, estimate, address))
        parts.append(f"# The driver starts its workers with\n{command}\n")
    return "\n".join(parts)


def _job_class_for(site: Site, cluster: Batch) -> type["Job"]:
    """dask-jobqueue's job, with the user's directives.

    It is submitted as the driver's is: piped, in the job folder.
    """
    from distributed.core import Status

    base = job_class(cluster)
    piped = f'cd "$0" && unset {" ".join(NOT_INHERITED)} && exec {base.submit_command} < "$1"'

    class PipedJob(base):  # type: ignore[valid-type, misc]
        submit_command = shlex.join(["sh", "-c", piped, str(job_folder(site))])

        def __init__(self, *arguments: object, **options: object) -> None:
            super().__init__(*arguments, **options)
            self.job_header: str = header_lines.merged(
                cluster.type, self.job_header, cluster.directives
            )

        async def close(self) -> None:
            await super().close()
            self.status = Status.closed  # Dask's cluster insists on it

    return PipedJob


def _worker_python(cluster: Batch, private: Path) -> list[str]:
    """To be run from the job folder.

    The keys are named in the environment: Dask's flags make paths absolute, and it misreads those
    that hold a newline.
    """
    if not cluster.tls:
        return [sys.executable]
    files = {"CA_FILE": "cert.pem", "WORKER__CERT": "cert.pem", "WORKER__KEY": "key.pem"}
    settings = [
        f"DASK_DISTRIBUTED__COMM__TLS__{name}={private.name}/{file}" for name, file in files.items()
    ]
    return ["env", *settings, sys.executable]


def _protocol(cluster: Batch) -> str:
    return "tls" if cluster.tls else "tcp"


def _room_for_worker(estimate: Estimate) -> float:
    return WORKER_HEADROOM * estimate.whole_worker / LIMIT_SHARE


def _directed_memory(cluster: Batch, cores: int) -> int | None:
    return header_lines.asked_memory(cluster.type, cluster.directives, cores)


def _memory_is_known(cluster: Batch) -> bool:
    """It is not if a directive replaces our request with one whose size cannot be read."""
    is_directed = "memory" in header_lines.resources(cluster.type, cluster.directives)
    return not is_directed or _directed_memory(cluster, 1) is not None


def _name(site: Site) -> str:
    return "tsne-" + re.sub(r"[^A-Za-z0-9_-]+", "_", site.file.stem)[:_LONGEST_NAME]


def _output(site: Site, cluster: Batch, name: str) -> tuple[list[str], list[str]]:
    """The directives and first lines that send a job's output to the job folder."""
    if isinstance(cluster, Slurm) and re.search(r"[%\\]", str(job_folder(site).resolve())):
        # SLURM would read the folder's name as a pattern, and fail the job.
        return ["--output=/dev/null"], [f'exec >>"{name}-$SLURM_JOB_ID.log" 2>&1']
    directives = {
        "slurm": [f"--output={name}-%j.log"],
        "lsf": [f"-o {name}-%J.log"],
        "pbs": ["-j oe"],
        "sge": [],
    }
    return directives[cluster.type], []


def _whole_minutes(seconds: int) -> int:
    return math.ceil(seconds / 60)


def _request(
    cluster: Batch,
    name: str,
    cores: int,
    memory: int,
    walltime: int,
    queue: str | None,
    directives: list[str],
) -> dict[str, object]:
    """Arguments for a job class of dask-jobqueue. Every rounding is upwards."""
    mebibytes = math.ceil(memory / _MIB)
    hours, minutes = divmod(_whole_minutes(walltime), 60)
    request: dict[str, object] = {
        "job_name": name,
        "walltime": f"{hours:02}:{minutes:02}:00",
        "queue": queue,
        # These three describe the Dask worker inside the job.
        "cores": cores,
        "processes": 1,
        "memory": int(LIMIT_SHARE * memory),
    }
    if isinstance(cluster, Slurm):
        request.update(account=cluster.account, job_cpu=cores, job_mem=f"{mebibytes}M")
    elif isinstance(cluster, Sge):
        # mem_free is what the host must have free, whatever the number of slots.
        request.update(project=cluster.account, resource_spec=f"mem_free={mebibytes}M")
        if cores > 1:
            directives = [f"-pe {cluster.parallel_environment} {cores}", *directives]
        directives = ["-S /bin/bash", *directives]
    elif cluster.type == "pbs":
        request["account"] = cluster.account
        directives = ["-S /bin/bash", *directives]
        if header_lines.resources("pbs", cluster.directives) & {"memory", "cores"}:
            # PBS takes neither beside a select statement.
            request["resource_spec"] = f"ncpus={cores}"
            directives.append(f"-l mem={mebibytes}mb")
        else:
            request["resource_spec"] = f"select=1:ncpus={cores}:mem={mebibytes}mb"
    else:  # LSF
        request.update(project=cluster.account, ncpus=cores, mem=memory)
        request["walltime"] = f"{hours:02}:{minutes:02}"
        request["use_stdin"] = False  # its own piping throws away LSF's reason for a refusal
        # -M only limits the job; rusage keeps other jobs off its memory.
        directives = [f'-R "rusage[mem={mebibytes}MB]"', *directives]
    request["job_extra_directives"] = directives
    return request
