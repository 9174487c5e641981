"""`scale-tsne submit`: check a workflow on the login node, and queue the job that runs it."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from .._cluster import scripts
from .._cluster.spec import Batch
from .._cluster.workers import require_command
from .._errors import InputError
from .._job.messages import Voice
from .._runtime.run import Run
from .history import History, finished_line, holding_workdir
from .preparing import prepare, show_plan
from .workflow import load_workflow


def submit_workflow(file: Path, voice: Voice, *, dry_run: bool) -> None:
    workflow = load_workflow(file)
    cluster = workflow.spec.cluster
    if not isinstance(cluster, Batch):
        raise InputError(
            f"{file} names no batch scheduler. Set cluster.type to slurm, pbs, lsf or sge, or use `scale-tsne run`."
        )
    if dry_run:
        show_plan(workflow, voice, with_driver=True)
        return
    if History(workflow).what_is_left() is None:
        print(finished_line(workflow))
        return

    kind = scripts.job_class(cluster)
    command = shlex.split(kind.submit_command)
    require_command(command[0])
    with holding_workdir(workflow):
        estimate = prepare(workflow, Run(), voice).estimate
        script, folder = scripts.driver_script(workflow.site, cluster, estimate), scripts.job_folder(workflow.site)
        folder.mkdir(exist_ok=True)
        (folder / "driver.sh").write_text(script, encoding="utf-8")
    env = {name: value for name, value in os.environ.items() if name not in scripts.NOT_INHERITED}
    answer = subprocess.run(command, input=script, cwd=folder, env=env, capture_output=True, encoding="utf-8")
    said = " ".join((answer.stdout + answer.stderr).split())
    if answer.returncode != 0:
        raise InputError(f"{command[0]} refused the job ({said}). Check the cluster section of {file}.")
    job_id = re.search(kind.job_id_regexp, answer.stdout)
    print(f"Submitted job {job_id['job_id'] if job_id else said}. Its log will be {workflow.workdir / 'run.log'}.")
