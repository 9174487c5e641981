"""What can be refused without opening the input, which for a large table takes minutes."""

from collections import Counter

from .._errors import InputError
from .._files.saving.annotated import check_writable
from .job import Job

OUTPUT_ENDINGS = (".h5ad", ".zarr", ".csv")
PLOT_ENDINGS = (".png", ".pdf", ".svg")


def check_request(job: Job) -> None:
    if job.in_place == (job.output is not None):
        raise InputError("Say where the map goes: either `output=OUTPUT` (.h5ad, .zarr or .csv) or `in_place=True`.")
    if job.in_place and job.small:
        raise InputError("`small=True` would replace the input by the map alone. Use `output=OUTPUT` instead.")
    if job.color is not None and job.plot is None:
        raise InputError("`color` colours a picture. Add `plot='map.png'`, or leave it out.")
    if job.counts is not None and job.read.cofactor:
        raise InputError("`cofactor` and `counts` are two ways to transform the values. Pass only one.")
    for key, count in Counter(key for options in job.maps for key in {options.obsm_key, options.uns_key}).items():
        if count > 1:
            raise InputError(f"{count} maps would be saved as {key!r}. Give each its own key.")
    for path, endings in ((job.output, OUTPUT_ENDINGS), (job.plot, PLOT_ENDINGS)):
        if path is None:
            continue
        if path.suffix.lower() not in endings:
            raise InputError(f"Cannot write {path}: its name should end in {', '.join(endings[:-1])} or {endings[-1]}.")
        if path.exists() and job.input.exists() and path.samefile(job.input):
            raise InputError(f"{path} is the input. Choose another name, or use `in_place=True` for h5ad and zarr.")
        check_writable(path)
