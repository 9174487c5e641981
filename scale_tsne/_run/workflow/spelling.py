"""Options in messages, as keys of a workflow file."""

from pydantic import BaseModel

from scale_tsne._options.analysis import FURTHER_STEPS
from scale_tsne._options.counts import CountsOptions
from scale_tsne._options.maps import MapOptions

from .spec import Input, Output, Project, Spec

_SECTIONS: dict[str, type[BaseModel]] = {
    **FURTHER_STEPS,
    "project": Project,
    "input": Input,
    "counts": CountsOptions,
    "tsne": MapOptions,
    "output": Output,
}
_KEYS = (
    {name: f"{section}.{name}" for section, model in _SECTIONS.items() for name in model.model_fields}
    | {name: name for name in Spec.model_fields}
    | {"output": "output.path", "n_jobs": "cluster.cores", "client": "cluster", "pp.pca_from_counts": "'counts: true'"}
    | {"tl.tsne": "`scale-tsne embed`", "tl.project": "a project section", "tl.leiden": "'leiden: 1'"}
)


def as_key(name: str, value: object, projects: bool = False) -> str | None:
    """`projects` is for a workflow with a project section, which shares some names with tsne and counts."""
    key = f"project.{name}" if projects and name in Project.model_fields else _KEYS.get(name)
    return key if key is None or value is ... else f"'{key}: {_as_yaml(value)}'"


def _as_yaml(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_as_yaml(key)}: {_as_yaml(item)}' for key, item in value.items())}}}"
    if isinstance(value, str):
        return f'"{value}"' if set(value) & set(",:#*[]{}") else value
    return "null" if value is None else str(value).lower()
