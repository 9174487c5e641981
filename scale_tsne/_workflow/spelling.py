"""Options in messages, as keys of a workflow file."""

from .._job.messages import respell
from .._options.counts import CountsOptions
from .._options.maps import Options
from .spec import Input, Output, Spec

_SECTIONS = {"input": Input, "counts": CountsOptions, "tsne": Options, "output": Output}
_KEYS = (
    {name: name for name in Spec.model_fields}
    | {name: f"{section}.{name}" for section, model in _SECTIONS.items() for name in model.model_fields}
    | {"output": "output.path", "n_jobs": "cluster.cores", "client": "cluster", "pp.pca_from_counts": "'counts: true'"}
)


def as_key(name: str, value: object) -> str | None:
    if name not in _KEYS or value is ...:
        return _KEYS.get(name)
    return f"'{_KEYS[name]}: {_as_yaml(value)}'"


def say_aloud(line: str) -> None:
    print(respell(line, as_key))


def _as_yaml(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, str):
        return f'"{value}"' if set(value) & set(",:#*[]{}") else value
    return "null" if value is None else str(value).lower()
