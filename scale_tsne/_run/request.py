"""What can be refused without opening the input, which for a large table takes minutes."""

from collections import Counter
from pathlib import Path

from scale_tsne._display.report.page import check_report
from scale_tsne._display.saving import check_picture
from scale_tsne._engine.storage.paths import loupe_files
from scale_tsne._errors import InputError
from scale_tsne._io.saving.table import check_table
from scale_tsne._io.saving.targets import check_writable

from .job import OUTPUT_ENDINGS, Job, Outputs


def check_request(job: Job) -> None:
    _check_outputs(job.outputs)
    if job.counts is not None and job.read.cofactor:
        raise InputError("`cofactor` and `counts` are two ways to transform the values. Pass only one.")
    for path, count in Counter(path.resolve() for path in job.outputs.files).items():
        if count > 1:
            raise InputError(f"Two outputs both name {path}. Give each its own file.")
    if job.outputs.markers:
        check_table(job.outputs.markers)
    if job.outputs.in_place and (len(job.inputs) > 1 or job.read.samples):
        raise InputError("`in_place=True` adds a map to one file, as it is. Use `output=OUTPUT`.")
    for path in [*job.outputs.files, *(loupe_files(job.target) if job.outputs.is_csv else ())]:
        check_output(path, job.sources, is_folder=job.outputs.is_folder and path == job.target)


def check_output(path: Path, sources: list[Path], is_folder: bool = False) -> None:
    if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
        raise InputError(f"{path} is an input. Choose another name, or use `in_place=True` for h5ad and zarr.")
    if not is_folder:
        check_writable(path)


def _check_outputs(outputs: Outputs) -> None:
    if outputs.in_place == (outputs.path is not None):
        raise InputError("Say where the map goes: either `output=OUTPUT` (.h5ad, .zarr or .csv) or `in_place=True`.")
    if outputs.in_place and outputs.small:
        raise InputError("`small=True` would replace the input by the map alone. Use `output=OUTPUT` instead.")
    if outputs.is_fcs and outputs.small:
        raise InputError("FCS output has every channel. Leave `small` out, or save as .h5ad or .csv.")
    if outputs.path and not outputs.is_folder and outputs.path.suffix.lower() not in OUTPUT_ENDINGS:
        raise InputError(
            f"Cannot write {outputs.path}: its name should end in .h5ad, .zarr or .csv, or for FCS input in .fcs or /."
        )
    if outputs.report:
        check_report(outputs.report)
    if outputs.plot:
        check_picture(outputs.plot)
    elif outputs.colors and not outputs.report:
        raise InputError("`color` colours a picture. Add `plot='map.png'`, or leave it out.")
