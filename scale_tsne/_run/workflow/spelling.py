"""Options in messages, as keys of a workflow file."""

from scale_tsne._errors import OptionPath
from scale_tsne._run.job import Job
from scale_tsne._run.messages import option_path
from scale_tsne._steps.optional import optional_steps

# What messages name, and is no option of a job.
_OTHERS = {
    "checkpoint": "checkpoint",
    "memory": "memory",
    "scratch": "scratch",
    "n_jobs": "cluster.cores",
    "client": "cluster",
    "pp.pca_from_counts": "'counts: true'",
    "tl.tsne": "`scale-tsne embed`",
    "tl.project": "a project section",
    **{f"tl.{step}": f"'{step}: true'" for step in optional_steps()},
    "tl.leiden": "'leiden: 1'",
    "tl.compare": "a compare section",
}


def as_key(name: str, value: object, section: OptionPath, job: Job | None = None) -> str | None:
    key = _OTHERS.get(name)
    if key is None and (path := _path_in(job, name, section)):
        key = ".".join(path)
    if key is None or value is ...:
        return key
    return f"'{key}: {_as_yaml(value)}'"


def _path_in(job: Job | None, name: str, section: OptionPath) -> OptionPath | None:
    if job and job.project and not section:  # it shares some names with tsne and counts
        section = ("project",)
    if job and job.maps and len(section) == 2 and section[0] == "maps":
        of_one_map = job.maps.get(section[1])
        if of_one_map and name in of_one_map.model_fields_set:
            return (*section, name)
    return option_path(name, section)


def _as_yaml(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, dict):
        pairs = [f"{_as_yaml(key)}: {_as_yaml(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, str):
        return f'"{value}"' if set(value) & set(",:#*[]{}") else value
    return "null" if value is None else str(value).lower()
