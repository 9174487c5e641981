"""The sample sheet: one row for each sample, in any table that can be read."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd
from anndata import AnnData

from scale_tsne._engine.storage.paths import Location, local_path
from scale_tsne._errors import InputError
from scale_tsne._io.readers.binary import read_frame
from scale_tsne._io.readers.columns import add_columns, annotations, one_spelling
from scale_tsne._io.readers.delimited import Row, read_table_rows, text_frame
from scale_tsne._io.readers.event_checksums import CHECKSUM, EVENT
from scale_tsne._io.readers.formats import NPY, PARQUET, TEXT, explained, format_of, stem
from scale_tsne._io.readers.notes import ReadingNotes, listed
from scale_tsne._io.readers.numbers import typed
from scale_tsne._io.readers.roles import words
from scale_tsne._options.reading import ReadOptions
from scale_tsne._study.features.channels import MARKERS_IN_OBS

_KEY_TITLE = re.compile(r"sample ?(id|name)?")
_FILE_NAME = r"/|\.(?:h5|fcs|[ct]sv|mtx)"
_ROW_NUMBER_TITLES = ("", "unnamed 0", "x")  # as words; pandas' and R's

_Named = list[str | None]
"""The sample that each field of a column names."""


def spellings(paths: Sequence[Location], samples: Sequence[str]) -> dict[str, str]:
    """The sample for each way in which a sheet may name it.

    It may also do so by its file, folder or path, where only one sample fits.
    """
    fitting: dict[str, set[str]] = {}
    for path, sample in zip(paths, samples, strict=True):
        for name in _names_of(path):
            fitting.setdefault(name, set()).add(sample)
    known = _unambiguous(fitting)
    known |= {name: name for name in samples}
    return {one_spelling(name): sample for name, sample in known.items()}


def _names_of(path: Location) -> list[str]:
    names = [stem(path), str(path)]
    parts = path.absolute().parts
    if "outs" in parts:  # Cell Ranger names the folder above it after the run
        names.append(parts[parts.index("outs") - 1])
    tails = [str(Path(*parts[at:])) for at in range(len(parts))]
    return names + tails


def read_sheet(
    options: ReadOptions, known: Mapping[str, str], report: ReadingNotes
) -> pd.DataFrame | None:
    """The sheet's columns, with a row under each sample's name. `known` is as from `spellings`."""
    if options.samples is None:
        return None
    path = local_path(options.samples)
    table = _read_table(path, options, known)
    form = format_of(path)
    with explained(path, form):
        key, samples = _match(table, known)
        sheet = typed(table, options.decimal or ".") if form is TEXT else table.copy()
        sheet.isetitem(key, table.iloc[:, key].map(one_spelling))
        has_no_own_title = words(table.columns[key]) in ("", "sample")
        if has_no_own_title or list(sheet.iloc[:, key]) == samples:  # obs["sample"] says the same
            sheet = sheet.iloc[:, [at for at in range(sheet.shape[1]) if at != key]]
        sheet = annotations(sheet, samples)
        for name, column in sheet.select_dtypes("category").items():
            check_one_spelling(str(name), list(column.cat.categories))
    report.notes.append(f"From {path}: {listed(list(sheet)) or 'no further columns'}")
    return sheet


def add_samples(
    adata: AnnData, samples: pd.Categorical, sheet: pd.DataFrame | None, report: ReadingNotes
) -> None:
    """Gives each cell its sample, and that sample's row of the sheet."""
    columns = {"sample": pd.Series(samples)}
    if sheet is not None:
        reserved = ["sample", EVENT, CHECKSUM] if CHECKSUM in adata.obs else ["sample"]
        reserved.extend(adata.uns.get(MARKERS_IN_OBS, ()))
        by_code = sheet.reindex(list(samples.categories)).reset_index(drop=True)
        for name, column in by_code.reindex(samples.codes).items():
            title = f"{name}_in_sheet" if name in reserved else name
            columns[title] = column
    add_columns(adata.obs, columns, report)


def name_aggregated(adata: AnnData, path: Path, options: ReadOptions, report: ReadingNotes) -> None:
    """If this is the sheet of `cellranger aggr`, barcodes that end in -N belong to its row N."""
    table = _read_table(path, options).rename(columns=lambda title: str(title).lower())
    ids = table.get("sample_id", table.get("library_id"))
    names_outputs = "molecule_h5" in table or "sample_outs" in table
    if ids is None or not names_outputs:
        return
    suffixes = adata.obs_names.str.rsplit("-", n=1).str[-1]
    rows = pd.to_numeric(suffixes, errors="coerce")
    all_in_sheet = rows.isin(range(1, len(ids) + 1)).all()
    too_few_samples = rows.nunique() < min(len(ids), 2)
    if not all_in_sheet or too_few_samples:
        raise InputError(
            f"The barcodes' suffixes are not -1 to -{len(ids)}, as the rows of {path}. "
            "Pass the run's own."
        )
    with_sheet = options.model_copy(update={"samples": path})
    sheet = read_sheet(with_sheet, {name: name for name in ids}, ReadingNotes())
    samples = pd.Categorical.from_codes(rows - 1, pd.Index(ids, object))
    add_samples(adata, samples, sheet, report)
    report.decisions.append(
        f"The barcodes' suffixes give obs['sample'], by the rows of {path.name}"
    )


def _read_table(path: Path, options: ReadOptions, samples: Collection[str] = ()) -> pd.DataFrame:
    form = format_of(path)
    if form not in (TEXT, PARQUET, NPY):
        raise InputError(f"{path} is no table. Pass a CSV, TSV or Parquet file as `samples`.")
    with explained(path, form):
        if form is not TEXT:
            return read_frame(path).rename(columns=str)
        rows = read_table_rows(path, options.encoding)
        header = _find_header(rows, samples)
        return text_frame(rows[header], {at: row for at, row in rows.items() if at > header})


def _find_header(rows: dict[int, Row], samples: Collection[str]) -> int:
    """Of the rows above the samples, titles have fewer distinct fields than the header."""
    n_distinct = {}
    with_key_title = []
    for at, row in rows.items():
        if any(field in samples for field in row):
            break
        n_distinct[at] = len(set(row) - {""})
        if not row[0]:  # a header's first field may be empty
            n_distinct[at] += 1
        if n_distinct[at] > 1 and any(_KEY_TITLE.fullmatch(words(field)) for field in row):
            with_key_title.append(at)
    if not n_distinct:
        raise InputError(
            "The sheet has no header. Name its columns in the first row, such as sample,donor."
        )
    return max(with_key_title or n_distinct, key=n_distinct.__getitem__)


def check_one_spelling(name: str, labels: list[str]) -> None:
    """Two labels that differ only as typing makes them differ would split a batch."""
    seen: dict[str, str] = {}
    for label in labels:
        folded = unicodedata.normalize("NFKC", label).casefold()
        plain = re.sub(r"\s|\.$", "", folded)
        if len(plain) <= 2:  # AA and Aa are two genotypes
            continue
        earlier = seen.setdefault(plain, label)
        if earlier != label:
            raise InputError(
                f"Column {name!r} has {earlier!r} and {label!r}. "
                "Spell them alike, or clearly apart."
            )


def _match(table: pd.DataFrame, known: Mapping[str, str]) -> tuple[int, list[str]]:
    """The column that names the samples, and the sample of each row."""
    named = _samples_named(table, known)
    key = _key_column(table, named)
    samples = list(dict.fromkeys(known.values()))
    found = [sample for sample in named[key] if sample is not None]
    if not found:
        raise InputError(
            "No column of the sheet names the samples. "
            f"Add a column 'sample' with {listed(samples, 6)}."
        )

    fields = table.iloc[:, key].astype(object).fillna("an empty field")
    unknown = [str(field) for field, name in zip(fields, named[key], strict=True) if name is None]
    n_rows = Counter(found)
    missing = [sample for sample in samples if sample not in n_rows]
    repeated = sorted(sample for sample, count in n_rows.items() if count > 1)
    faults = []
    if missing:
        faults.append(f"has no row for {listed(missing, 6)}")
    if unknown:
        faults.append(f"names {listed(unknown, 6)}, for which there is no input")
    if repeated:
        faults.append(f"has several rows for {listed(repeated, 6)}")
    if faults:
        raise InputError(
            f"The sheet's column {table.columns[key]!r} {', and '.join(faults)}. "
            "It needs one row for each sample."
        )
    return key, found


def _samples_named(table: pd.DataFrame, known: Mapping[str, str]) -> list[_Named]:
    """For each column. Case counts for nothing where only one sample fits."""
    fitting: dict[str, set[str]] = {}
    for name, sample in known.items():
        fitting.setdefault(name.casefold(), set()).add(sample)
    in_any_case = _unambiguous(fitting)

    def sample_of(field: object) -> str | None:
        text = one_spelling(field).strip()
        path = text.replace("\\", "/").removeprefix("./").rstrip("/")
        if path.startswith(("../", "~/")):
            path = one_spelling(local_path(path))
        return known.get(text) or known.get(path) or in_any_case.get(path.casefold())

    return [[sample_of(field) for field in column] for _, column in table.items()]


def _unambiguous(fitting: dict[str, set[str]]) -> dict[str, str]:
    """The sample for each name that fits only one."""
    return {name: next(iter(fits)) for name, fits in fitting.items() if len(fits) == 1}


def _key_column(table: pd.DataFrame, named: list[_Named]) -> int:
    best, *rivals = _possible_keys(table, named)
    for rival in rivals:
        pairs = zip(named[best], named[rival], strict=True)
        if any(one and other and one != other for one, other in pairs):
            raise InputError(
                f"The columns {table.columns[best]!r} and {table.columns[rival]!r} both name the "
                "samples, in different rows. Name each row's own sample in a column 'sample', "
                "and in no other by its file."
            )
    return best


def _possible_keys(table: pd.DataFrame, named: list[_Named]) -> list[int]:
    """The columns that may name each row's own sample, best first.

    Others hold samples' names too: paired samples, or row numbers where samples are numbered.
    """
    n_samples = [len(set(column) - {None}) for column in named]
    titles = [words(title) for title in table.columns]
    found = [at for at, count in enumerate(n_samples) if 2 * count >= max(n_samples)]
    found.sort(key=n_samples.__getitem__, reverse=True)
    without_gaps_or_repeats = [at for at in found if table.iloc[:, at].nunique() == len(table)]
    found = without_gaps_or_repeats or found[:1]
    no_row_numbers = [at for at in found if titles[at] not in _ROW_NUMBER_TITLES]
    found = no_row_numbers or found
    titled = [at for at in found if _KEY_TITLE.fullmatch(titles[at])]
    if not titled:
        return found
    by_file = [at for at in found if table.iloc[:, at].astype(str).str.contains(_FILE_NAME).all()]
    return titled + by_file
