"""Gives a run the Dask workers that its `cluster` section asks for, and gives them back."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .._errors import InputError, WorkerError
from .._runtime.events import Event, Say
from .._runtime.memory import Estimate
from .._runtime.run import Run
from . import scripts
from .clients import connect, local_client
from .site import Site
from .spec import Batch, DaskScheduler, LocalMachine, Slurm


def worker_count(site: Site) -> int:
    """How many workers the estimate should assume. Those of an existing scheduler are not known, so it is one."""
    cluster = site.cluster
    if isinstance(cluster, LocalMachine):
        return cluster.workers
    if isinstance(cluster, DaskScheduler):
        return 1
    if isinstance(cluster, Slurm) and cluster.nodes > 1:
        return cluster.nodes
    return cluster.workers.jobs if cluster.workers else 0


@contextmanager
def workers_for(run: Run, site: Site, estimate: Estimate, say: Say) -> Iterator[None]:
    """Set run.client until run.release_workers() is called or the block ends."""
    cluster = site.cluster
    with ExitStack() as stack:

        def release() -> None:
            if run.client is not None:
                run.client = None
                stack.close()
                say("Released the workers.")

        if isinstance(cluster, LocalMachine):
            run.client = stack.enter_context(local_client(cluster.workers, run.threads))
        elif isinstance(cluster, DaskScheduler):
            run.client = stack.enter_context(connect(cluster.address, _security(cluster, site)))
            run.worker_wait = cluster.wait
        else:
            run.client, all_ended = _batch_client(stack, cluster, site, estimate, say)
            run.worker_wait = cluster.wait
            stack.enter_context(_failing_once(all_ended, run, scripts.job_folder(site)))
        run.release_workers = release
        try:
            yield
        finally:
            release()


def _security(cluster: DaskScheduler, site: Site) -> Any:
    from distributed import Security

    if cluster.tls is None:
        return None
    files = {name: str(site.locate(path)) for name, path in cluster.tls if path}
    for name, path in files.items():
        if not os.access(path, os.R_OK):
            raise InputError(f"Cannot read {path}. Check cluster.tls.{name}.")
    return Security(tls_ca_file=files["ca_file"], tls_client_cert=files["cert"], tls_client_key=files.get("key"))


def _batch_client(
    stack: ExitStack, cluster: Batch, site: Site, estimate: Estimate, say: Say
) -> tuple[Any, Callable[[], bool]]:
    """The client, and a function that tells whether all of the workers' jobs have ended."""
    import psutil
    from distributed import Client, Scheduler, SpecCluster

    in_allocation = isinstance(cluster, Slurm) and cluster.nodes > 1
    if in_allocation and "SLURM_JOB_ID" not in os.environ:
        raise InputError("cluster.nodes needs a SLURM allocation. Use `scale-tsne submit`, or run this inside one.")
    require_command("srun" if in_allocation else scripts.job_class(cluster).submit_command)
    if cluster.interface and cluster.interface not in (interfaces := psutil.net_if_addrs()):
        raise InputError(f"This node has no interface {cluster.interface!r}. Choose from {', '.join(interfaces)}.")

    keys, folder = scripts.key_folder(site), scripts.job_folder(site)
    folder.mkdir(exist_ok=True)
    security = stack.enter_context(_temporary_keys(keys)) if cluster.tls else None
    options = {"protocol": "tls" if cluster.tls else "tcp", "security": security, "interface": cluster.interface}
    options |= {"port": 0, "dashboard": True, "dashboard_address": "127.0.0.1:0"}  # the dashboard has no login
    scheduler = SpecCluster(scheduler={"cls": Scheduler, "options": options}, security=security, silence_logs="ERROR")
    # As on dask-jobqueue's own clusters, this attribute tells the memory check that more workers may come.
    scheduler.job_script = None  # type: ignore[attr-defined]
    address = stack.enter_context(scheduler).scheduler_address
    say(f"The Dask scheduler listens at {address}.")

    client = stack.enter_context(Client(scheduler, set_as_default=False, direct_to_workers=True))
    if isinstance(cluster, Slurm) and in_allocation:
        step = stack.enter_context(_job_step(scripts.srun_command(cluster, estimate, address), folder))
        say(f"Started a worker on each of {cluster.nodes} nodes.")
        return client, lambda: step.poll() is not None
    ended = Path(stack.enter_context(TemporaryDirectory(prefix="ended-", dir=folder, ignore_cleanup_errors=True)))
    signs = [ended / f"worker-{number}" for number in range(worker_count(site))]
    for sign in signs:
        job = scripts.worker_job(site, cluster, estimate, address, sign)
        stack.enter_context(_submitted(job, folder))
        say(f"Submitted worker job {job.job_id}.")
    return client, lambda: all(sign.exists() for sign in signs)


@contextmanager
def _failing_once(all_ended: Callable[[], bool], run: Run, folder: Path) -> Iterator[None]:
    """Without this, workers that die as they start would keep the driver's job waiting for hours."""
    listener = run.listener

    def listen(event: Event) -> bool | None:
        if not event.workers and all_ended():
            raise WorkerError(f"The workers ended before their work was done. Their logs are in {folder}.")
        return listener(event) if listener else None

    run.listener = listen
    try:
        yield
    finally:
        run.listener = listener


def require_command(name: str) -> None:
    if shutil.which(name) is None:
        raise InputError(f"There is no {name} on this machine. Use a node that has it, or change cluster.type.")


@contextmanager
def _temporary_keys(folder: Path) -> Iterator[Any]:
    """A certificate for this attempt alone, in a folder that only its owner can read."""
    from distributed import Security

    security = Security.temporary()
    shutil.rmtree(folder, ignore_errors=True)  # a killed attempt leaves its own
    folder.mkdir(mode=0o700)
    try:
        for name, text in {"cert.pem": security.tls_worker_cert, "key.pem": security.tls_worker_key}.items():
            (folder / name).touch(mode=0o600)
            (folder / name).write_text(text)
        yield security
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _submitted(job: Any, folder: Path) -> Iterator[None]:
    try:
        with chdir(folder):
            asyncio.run(job.start())
    except (RuntimeError, ValueError) as error:
        answer = " ".join(str(error).rpartition("stderr:")[2].split())
        raise InputError(f"The scheduler refused a worker job ({answer}). Check cluster.workers.") from None
    try:
        yield
    finally:
        asyncio.run(job.close())


@contextmanager
def _job_step(command: list[str], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (folder / f"workers-{os.environ['SLURM_JOB_ID']}.log").open("ab") as log:
        step = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield step
    finally:
        step.terminate()  # srun passes it on to every node
        with suppress(subprocess.TimeoutExpired):  # SLURM ends what is left with the job
            step.wait(30)
