"""Gives a run the Dask workers that its `cluster` section asks for, and gives them back."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.events import Say
from scale_tsne._engine.runtime.heap import reuse_freed_memory
from scale_tsne._engine.runtime.memory import can_keep_freed_memory
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.scratch import Scratch, working_folder
from scale_tsne._errors import InputError, WorkerError

from . import scripts
from .clients import connect, interrupts_held, local_client
from .jobqueue import jobqueue
from .settings import Batch, DaskScheduler, LocalMachine
from .site import Site

if TYPE_CHECKING:
    from dask_jobqueue import JobQueueCluster
    from distributed import Client, Security

_SECONDS_TO_END = 30  # that srun gets once it is told to


def worker_count(site: Site) -> int:
    """How many workers the estimate should assume."""
    cluster = site.cluster
    if isinstance(cluster, LocalMachine):
        return cluster.workers
    if isinstance(cluster, DaskScheduler):
        return 1  # those of an existing scheduler are not known
    return cluster.workers.jobs if cluster.workers else cluster.worker_nodes


@contextmanager
def with_processes(site: Site) -> Iterator[Site]:
    """The site, with a process for each local worker. Enter it before any thread starts."""
    if not (isinstance(site.cluster, LocalMachine) and site.cluster.workers):
        yield site
        return
    from .processes import worker_processes

    with worker_processes(site.cluster.workers) as processes:
        yield replace(site, processes=processes)


@contextmanager
def workers_for(run: Run, site: Site, estimate: Estimate, say: Say) -> Iterator[None]:
    """Set run.client until run.release_workers() is called or the block ends."""
    cluster = site.cluster
    with ExitStack() as stack:

        def release() -> None:
            if run.client is not None:
                run.client = None
                run.forget_counts()
                run.check_workers = None
                run.more_workers_may_come = False
                stack.close()
                say("Released the workers.")

        if isinstance(cluster, LocalMachine):
            folder = stack.enter_context(working_folder(run.scratch_parent)).path
            run.client = stack.enter_context(local_client(site.processes, run.threads, folder))
            run.has_dashboard = False
            run.check_workers = partial(_fail_if_all_died, site)
            in_all = estimate.driver + cluster.workers * estimate.worker
            if can_keep_freed_memory(in_all, run):
                run.client.run(reuse_freed_memory, on_error="ignore")
        elif isinstance(cluster, DaskScheduler):
            run.client = stack.enter_context(connect(cluster.address, _security(cluster, site)))
            run.worker_wait = cluster.wait
        else:
            # Ctrl-C waits until every job's number is known, so that the job can be cancelled.
            with interrupts_held():
                run.client, all_ended = _batch_client(stack, cluster, site, estimate, say)
            run.worker_wait = cluster.wait
            run.more_workers_may_come = True
            run.check_workers = partial(_fail_if, all_ended, scripts.job_folder(site))
        run.release_workers = release
        try:
            yield
        finally:
            release()


def _security(cluster: DaskScheduler, site: Site) -> "Security | None":
    from distributed import Security

    if cluster.tls is None:
        return None
    files = {name: str(site.locate(path)) for name, path in cluster.tls if path}
    for name, path in files.items():
        if not os.access(path, os.R_OK):
            raise InputError(f"Cannot read {path}. Check cluster.tls.{name}.")
    return Security(
        tls_ca_file=files["ca_file"], tls_client_cert=files["cert"], tls_client_key=files.get("key")
    )


def _batch_client(
    stack: ExitStack, cluster: Batch, site: Site, estimate: Estimate, say: Say
) -> tuple["Client", Callable[[], bool]]:
    """The client, and a function that tells whether all of the workers' jobs have ended."""
    from distributed import Client

    _check_this_node(cluster)
    folder = scripts.job_folder(site)
    folder.mkdir(exist_ok=True)
    private = stack.enter_context(Scratch(folder)).path  # only its owner can read it
    options = scripts.worker_options(site, cluster, estimate, private)
    jobs = stack.enter_context(_job_cluster(cluster, options, private))
    say(f"The Dask scheduler listens at {jobs.scheduler_address}.")

    client = stack.enter_context(Client(jobs, set_as_default=False, direct_to_workers=True))
    if cluster.worker_nodes:
        command = scripts.srun_command(cluster, estimate, jobs.scheduler_address, private)
        step = stack.enter_context(_job_step(command, folder))
        say(f"Started a worker on each of {cluster.worker_nodes} nodes.")
        return client, lambda: step.poll() is not None

    n_jobs = worker_count(site)
    for _ in range(n_jobs):
        job_id = _submit_one(jobs)
        say(f"Submitted worker job {job_id}.")
    return client, lambda: len(list(private.glob("ended-*"))) >= n_jobs


def _check_this_node(cluster: Batch) -> None:
    """Refuse to go on if the workers cannot be started from here."""
    import psutil

    if cluster.worker_nodes:
        if "SLURM_JOB_ID" not in os.environ:
            raise InputError(
                "cluster.nodes needs a SLURM allocation. "
                "Use `scale-tsne submit`, or run this inside one."
            )
        require_command("srun")
    else:
        require_command(str(scripts.job_class(cluster).submit_command))
    if cluster.interface:
        interfaces = psutil.net_if_addrs()
        if cluster.interface not in interfaces:
            raise InputError(
                f"This node has no interface {cluster.interface!r}. "
                f"Choose from {', '.join(interfaces)}."
            )


@contextmanager
def _job_cluster(
    cluster: Batch, options: dict[str, object], private: Path
) -> Iterator["JobQueueCluster"]:
    """A Dask scheduler that cancels its jobs as it closes.

    With TLS it has a certificate for this attempt alone.
    """
    import dask
    from distributed import Security

    security = None
    tls_settings = {}
    if cluster.tls:
        security = Security.temporary()
        (private / "cert.pem").write_text(security.tls_worker_cert)
        (private / "key.pem").write_text(security.tls_worker_key)
        # Given `security` itself, dask-jobqueue would put unquoted paths in the scripts.
        tls_settings = {
            "distributed.comm.tls.ca-file": security.tls_worker_cert,
            "distributed.comm.tls.client.cert": security.tls_worker_cert,
            "distributed.comm.tls.client.key": security.tls_worker_key,
        }
    scheduler = {
        "security": security,
        "port": 0,
        "dashboard": True,
        "dashboard_address": "127.0.0.1:0",  # the dashboard has no login
    }
    with dask.config.set(tls_settings):
        jobs = jobqueue().JobQueueCluster(scheduler_options=scheduler, **options)
    # A worker that restarts on a slow file system must not lose its job.
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}), jobs:
        yield jobs


def _submit_one(jobs: "JobQueueCluster") -> str:
    """As jobs.scale does, which however would only log a refusal. Gives the job's number."""
    spec = jobs.new_worker_spec()
    jobs.worker_spec.update(spec)
    try:
        jobs.sync(lambda: jobs)  # awaiting the cluster starts the jobs that it lacks
    except (RuntimeError, ValueError) as error:
        _, _, output = str(error).rpartition("stdout:")
        answer = " ".join(output.replace("stderr:", "").split())
        raise InputError(
            f"The scheduler refused a worker job ({answer}). Check cluster.workers."
        ) from None
    worker_name = next(iter(spec))
    return jobs.workers[worker_name].job_id


def _fail_if(all_ended: Callable[[], bool], folder: Path) -> None:
    """Else workers that die as they start would keep the driver's job waiting for hours."""
    if all_ended():
        raise WorkerError(
            f"The workers ended before their work was done. Their logs are in {folder}."
        )


def _fail_if_all_died(site: Site) -> None:
    if not any(process.is_alive for process in site.processes):
        raise WorkerError(
            "The workers died before their work was done. If memory ran out, start fewer."
        )


def require_command(name: str) -> None:
    if shutil.which(name) is None:
        raise InputError(
            f"There is no {name} on this machine. Use a node that has it, or change cluster.type."
        )


@contextmanager
def _job_step(command: list[str], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (folder / f"workers-{os.environ['SLURM_JOB_ID']}.log").open("ab") as log:
        step = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        yield step
    finally:
        step.terminate()  # srun passes it on to every node
        with suppress(subprocess.TimeoutExpired):  # SLURM ends what is left with the job
            step.wait(_SECONDS_TO_END)
