"""The sample sheet: one row for each sample, in any table that can be read."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

import pandas as pd
from anndata import AnnData

from scale_tsne._errors import InputError
from scale_tsne._io.readers.binary import read_frame
from scale_tsne._io.readers.columns import add_columns, annotations, one_spelling
from scale_tsne._io.readers.delimited import read_rows, text_frame
from scale_tsne._io.readers.event_checksums import CHECKSUM, EVENT
from scale_tsne._io.readers.formats import NPY, PARQUET, TEXT, explained, format_of, stem
from scale_tsne._io.readers.notes import Report, listed
from scale_tsne._io.readers.numbers import typed
from scale_tsne._io.readers.roles import words
from scale_tsne._options.reading import ReadOptions

_KEY_TITLE = re.compile(r"sample ?(id|name)?")


def spellings(paths: Sequence[Path], samples: Sequence[str]) -> dict[str, str]:
    """The sample for each way in which a sheet may name it: also by its file, folder or path, where only one fits."""
    found: dict[str, set[str]] = {}
    for path, sample in zip(paths, samples, strict=True):
        parts = path.absolute().parts
        run = parts[: parts.index("outs")][-1:] if "outs" in parts else ()
        for name in (stem(path), str(path), *run, *(str(Path(*parts[at:])) for at in range(len(parts)))):
            found.setdefault(name, set()).add(sample)
    known = {name: min(fits) for name, fits in found.items() if len(fits) == 1} | {name: name for name in samples}
    return {one_spelling(name): sample for name, sample in known.items()}


def read_sheet(options: ReadOptions, known: Mapping[str, str], report: Report) -> pd.DataFrame | None:
    """The sheet's columns, with a row under the name of each sample. `known` is as from `spellings`."""
    if (path := options.samples) is None:
        return None
    table = _read_table(path, options, known)
    with explained(path, format_of(path)):
        key, samples = _match(table, known)
        sheet = typed(table, options.decimal or ".") if format_of(path) is TEXT else table.copy()
        sheet.isetitem(key, table.iloc[:, key].map(one_spelling))
        if words(table.columns[key]) in ("", "sample") or list(sheet.iloc[:, key]) == samples:
            sheet = sheet.iloc[:, [at for at in range(sheet.shape[1]) if at != key]]
        sheet = annotations(sheet, samples)
        for name, column in sheet.select_dtypes("category").items():
            _check_one_spelling(str(name), list(column.cat.categories))
    report.notes.append(f"From {path}: {listed(list(sheet)) or 'no further columns'}")
    return sheet


def add_samples(obs: pd.DataFrame, samples: pd.Categorical, sheet: pd.DataFrame | None, report: Report) -> None:
    """Gives each cell its sample, and that sample's row of the sheet."""
    columns, ours = {"sample": pd.Series(samples)}, ("sample", EVENT, CHECKSUM) if CHECKSUM in obs else ("sample",)
    if sheet is not None:
        by_cell = sheet.reindex([*samples.categories]).reset_index(drop=True).reindex(samples.codes)
        columns |= {f"{name}_in_sheet" if name in ours else name: column for name, column in by_cell.items()}
    add_columns(obs, columns, report)


def name_aggregated(adata: AnnData, path: Path, options: ReadOptions, report: Report) -> None:
    """If this is the sheet of `cellranger aggr`, barcodes that end in -N are of the sample in its row N."""
    table = _read_table(path, options).rename(columns=lambda title: str(title).lower())
    ids = next((table[title] for title in ("sample_id", "library_id") if title in table), None)
    if ids is None or not {"molecule_h5", "sample_outs"} & {*table}:
        return
    rows = pd.to_numeric(adata.obs_names.str.rsplit("-", n=1).str[-1], errors="coerce")
    if not rows.isin(range(1, len(ids) + 1)).all() or rows.nunique() < min(len(ids), 2):
        raise InputError(
            f"The barcodes' suffixes are not -1 to -{len(ids)}, as the rows of {path}. Pass the run's own."
        )
    sheet = read_sheet(options.model_copy(update={"samples": path}), {name: name for name in ids}, Report())
    add_samples(adata.obs, pd.Categorical.from_codes(rows - 1, pd.Index(ids, object)), sheet, report)
    report.decisions.append(f"The barcodes' suffixes give obs['sample'], by the rows of {path.name}")


def _read_table(path: Path, options: ReadOptions, samples: Collection[str] = ()) -> pd.DataFrame:
    if (form := format_of(path)) not in (TEXT, PARQUET, NPY):
        raise InputError(f"{path} is no table. Pass a CSV, TSV or Parquet file as `samples`.")
    with explained(path, form):
        if form is not TEXT:
            return read_frame(path).rename(columns=str)
        rows = read_rows(path, options.encoding)
        # Of the rows above the samples, titles have fewer distinct fields than the header, whose first may be empty.
        above = dict(takewhile(lambda item: not any(field in samples for field in item[1]), rows.items()))
        sizes = {at: len(set(row) - {""}) + (not row[0]) for at, row in above.items()}
        titled = [at for at, row in above.items() if sizes[at] > 1 and any(map(_KEY_TITLE.fullmatch, map(words, row)))]
        if (top := max(titled or sizes, key=sizes.__getitem__, default=None)) is None:
            raise InputError("The sheet has no header. Name its columns in the first row, such as sample,donor.")
        return text_frame(rows[top], {at: row for at, row in rows.items() if at > top})


def _check_one_spelling(name: str, labels: list[str]) -> None:
    """Two labels that differ only as typing makes them differ would split a batch. AA and Aa are two genotypes."""
    seen: dict[str, str] = {}
    for label in labels:
        plain = re.sub(r"\s|\.$", "", unicodedata.normalize("NFKC", label).casefold())
        if len(plain) > 2 and seen.setdefault(plain, label) != label:
            raise InputError(f"Column {name!r} has {seen[plain]!r} and {label!r}. Spell them alike, or clearly apart.")


def _match(table: pd.DataFrame, known: Mapping[str, str]) -> tuple[int, list[str]]:
    """The column that names the samples, and the sample of each row."""
    folded = pd.Series(list(known.values()), [name.casefold() for name in known]).groupby(level=0).unique()
    loosely = {name: fits[0] for name, fits in folded.items() if len(fits) == 1}

    def sample_of(field: object) -> str | None:
        path = (text := one_spelling(field).strip()).replace("\\", "/").removeprefix("./").rstrip("/")
        return known.get(text) or known.get(path) or loosely.get(path.casefold())

    named = [[sample_of(field) for field in column] for _, column in table.items()]
    key, samples = _key(table, named), list(dict.fromkeys(known.values()))
    found = [sample for sample in named[key] if sample is not None]
    if not found:
        raise InputError(f"No column of the sheet names the samples. Add a column 'sample' with {listed(samples, 6)}.")
    fields = table.iloc[:, key].astype(object).fillna("an empty field")
    unknown = [str(field) for field, sample in zip(fields, named[key], strict=True) if sample is None]
    faults = {
        "has no row for {}": [sample for sample in samples if sample not in found],
        "names {}, for which there is no input": unknown,
        "has several rows for {}": sorted({sample for sample in found if found.count(sample) > 1}),
    }
    if told := ", and ".join(fault.format(listed(names, 6)) for fault, names in faults.items() if names):
        raise InputError(f"The sheet's column {table.columns[key]!r} {told}. It needs one row for each sample.")
    return key, found


def _key(table: pd.DataFrame, named: list[list[str | None]]) -> int:
    """Other columns may hold the samples' names too: paired samples, or row numbers where samples are numbered."""
    counts, titles = [len(set(each) - {None}) for each in named], [words(title) for title in table.columns]
    rivals = sorted((at for at in range(len(named)) if 2 * counts[at] >= max(counts)), key=lambda at: -counts[at])
    rivals = [at for at in rivals if table.iloc[:, at].nunique() == len(table)] or rivals[:1]  # no gaps, no repeats
    rivals = [at for at in rivals if titles[at] not in ("", "unnamed 0", "x")] or rivals
    titled = [at for at in rivals if _KEY_TITLE.fullmatch(titles[at])]
    by_file = [at for at in rivals if table.iloc[:, at].astype(str).str.contains(r"/|\.(?:h5|fcs|[ct]sv|mtx)").all()]
    rivals = titled + by_file if titled else rivals
    for at in rivals[1:]:
        if any(one and other and one != other for one, other in zip(named[rivals[0]], named[at], strict=True)):
            raise InputError(
                f"The columns {table.columns[rivals[0]]!r} and {table.columns[at]!r} both name the samples, in "
                "different rows. Name each row's own sample in a column 'sample', and in no other by its file."
            )
    return rivals[0]
