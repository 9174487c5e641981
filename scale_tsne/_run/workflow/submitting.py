"""`scale-tsne submit`: check a workflow on the login node, and queue the job that runs it."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._run.messages import UserLog
from scale_tsne._run.schedulers import scripts
from scale_tsne._run.schedulers.settings import Batch
from scale_tsne._run.schedulers.workers import require_command

from .before_the_work import prepare, show_plan
from .history import History, finished_line, holding_workdir
from .workflow import load_workflow


def submit_workflow(file: Path, user_log: UserLog, *, dry_run: bool) -> None:
    workflow = load_workflow(file)
    cluster = workflow.spec.cluster
    if not isinstance(cluster, Batch):
        raise InputError(
            f"{file} names no batch scheduler. Set cluster.type to slurm, pbs, lsf or sge, "
            "or use `scale-tsne run`."
        )
    if dry_run:
        show_plan(workflow, user_log, with_driver=True)
        return
    if History(workflow).what_is_left() is None:
        print(finished_line(workflow))
        return

    kind = scripts.job_class(cluster)
    command = shlex.split(kind.submit_command)
    require_command(command[0])
    with holding_workdir(workflow):
        estimate = prepare(workflow, Run(), user_log).estimate
        script = scripts.driver_script(workflow.site, cluster, estimate)
        folder = scripts.job_folder(workflow.site)
        folder.mkdir(exist_ok=True)
        (folder / "driver.sh").write_text(script, encoding="utf-8")
    env = {name: value for name, value in os.environ.items() if name not in scripts.NOT_INHERITED}
    answer = subprocess.run(
        command, input=script, cwd=folder, env=env, capture_output=True, encoding="utf-8"
    )
    said = " ".join((answer.stdout + answer.stderr).split())
    if answer.returncode != 0:
        raise InputError(
            f"{command[0]} refused the job ({said}). Check the cluster section of {file}."
        )
    found = re.search(kind.job_id_regexp, answer.stdout)
    job_id = found["job_id"] if found else said
    print(f"Submitted job {job_id}. Its log will be {workflow.workdir / 'run.log'}.")
