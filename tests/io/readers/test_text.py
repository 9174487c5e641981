"""Text tables as people save them give the clean file's values, or one line that says why not."""

import gzip

import numpy as np
import pandas as pd
import pytest

from scale_tsne._errors import InputError
from scale_tsne._io.readers import read_input, text
from scale_tsne._options.reading import ReadOptions

N = 130  # more rows than are looked at to find the layout
GENES = ["CD3E", "MS4A1", "nan", "NKG7"]
CELLS = [f"cell-{row}" for row in range(N)]
VALUES = np.random.default_rng(0).normal(2, 2, (N, 4)).round(4)
TYPES = np.resize(["T", "Naïve B, resting", "NA"], N)


def table(values=VALUES):
    frame = pd.DataFrame(values, index=CELLS, columns=GENES)
    frame.insert(2, "type", TYPES)
    return frame


def lines(**how):
    return table().to_csv(lineterminator="\n", **how).splitlines(keepends=True)


CLEAN = "".join(lines())


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_input(tmp_path / name, ReadOptions(**options))

    return read


def assert_clean(adata, values=VALUES):
    np.testing.assert_array_equal(adata.X, values.astype(np.float32))
    assert list(adata.obs_names) == CELLS
    assert list(adata.var_names) == GENES
    assert list(adata.obs["type"]) == list(TYPES)


SAVED_AS = {
    "clean": CLEAN,
    "tabs": table().to_csv(sep="\t"),
    "spaces": table().to_csv(sep=" ", index_label="barcode"),
    "semicolons and decimal commas": table().to_csv(sep=";", decimal=","),
    "quoted decimal commas": table().to_csv(decimal=","),
    "one column with the other mark": table().astype({"NKG7": str}).to_csv(sep=";", decimal=","),
    "aligned with spaces": table()
    .to_csv(sep="|", index_label="id", quoting=2)
    .replace("|", "   ")
    .replace("\n", " \n  "),
    "R's write.table": table().to_csv(sep=" ", index_label=False, quoting=2),
    "all quoted": table().to_csv(quoting=1),
    "typeset minus signs": CLEAN.replace(",-", ",\u2212"),
    "exponents": table().to_csv(float_format="%.6e"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Experiment 7\n\n" + CLEAN,
    "padded title and details": "Report,,,,,\nCells,130,,,,\n,,,,,\n" + CLEAN,
    "group names above the header": ",RNA,,,RNA,\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + table().to_csv(sep=";"),
    "empty rows": "".join(
        [*lines()[:3], "\n", ",,,,,\n", *lines()[3:120], "   \n", *lines()[120:], "\n,,,,,\n"]
    ),
    "R's short header": CLEAN[1:],
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": lines()[0] + "".join(lines()[1:]).replace("\n", ",\n"),
    "padded fields": table().to_csv(sep=";").replace(";", " ; "),
    "stray indexes": table()
    .reset_index(names="Unnamed: 0.1")
    .reset_index(names="Unnamed: 0")
    .to_csv(),
    "shuffled index": table().reset_index(names="x").set_axis(np.arange(N) * 37 % N).to_csv(),
    "row numbers under any name": table().assign(X=np.arange(1, N + 1)).to_csv(),
    "numbered identifiers and clusters": table()
    .assign(sample_id=7, leiden=np.arange(N) % 3)
    .to_csv(),
    "totals": CLEAN + "Total,{},{},,{},{}\n".format(*VALUES.sum(axis=0)),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it_gives_the_clean_values(read, form):
    assert_clean(read(SAVED_AS[form]).adata)


def test_packed_files_capital_endings_and_stated_encodings(read):
    assert_clean(read(gzip.compress(CLEAN.encode()), "TABLE [1].CSV.GZ").adata)
    for encoding in ("cp1252", "utf-16"):
        assert_clean(read(CLEAN.encode(encoding), encoding=encoding).adata)


def test_chunks_change_neither_values_nor_row_numbers(read, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK_VALUES", 6)
    assert_clean(read(SAVED_AS["empty rows"]).adata)
    with pytest.raises(InputError, match="Row 127, column 'CD3E' holds 'x'"):
        read(with_field(125, "x"))


def with_field(row, field):
    frame = table().astype({"CD3E": object})
    frame.iloc[row, 0] = field
    return frame.to_csv()


REFUSED = {
    "Row 2, column 'CD3E' is empty": with_field(0, ""),
    "Row 5, column 'CD3E' holds 'NA'": with_field(3, "NA"),
    "Row 122, column 'CD3E' holds '#DIV/0!'": with_field(120, "#DIV/0!"),
    "Row 2, column 'CD3E' holds 'inf'": with_field(0, "inf"),
    "Row 2, column 'CD3E' holds '1e\\+60'": with_field(0, "1e60"),
    "Row 122, column 'CD3E' holds '1,234'.*`decimal`": with_field(120, "1,234"),
    "Row 2, column 'CD3E' holds '1.5-": table().assign(CD3E="1.5-").to_csv(),
    "Row 2, column 'CD3E' holds 'NA'": lines()[0] + "first,NA,NA,T,NA,NA\n" + "".join(lines()[1:]),
    "Row 2, below the header": lines()[0] + ",au,au,,au,au\n" + "".join(lines()[1:]),
    "Row 4 has more fields": "".join([*lines()[:3], "c,1,234,5,T,6,7\n", *lines()[3:]]),
    "Row 132 has more fields": CLEAN + "c,1,234,5,T,6,7,8\n",
    "Row 132, column 'MS4A1' is empty": CLEAN + "cut,1.2",
    "no rows of numbers": lines()[0],
    "is empty": "",
    "not utf-8 text.*`encoding`": CLEAN.encode("utf-16"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_faulty_table_is_refused_with_the_place(read, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(REFUSED[message])
    assert "\n" not in str(refusal.value)


def test_a_row_that_is_too_long_is_refused_at_the_start_of_a_chunk(read, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK_VALUES", 6 * N)
    with pytest.raises(InputError, match="132"):
        read(CLEAN + "c,1,234,5,6,7,8\n" * 2)


@pytest.mark.parametrize(("thousands", "decimal"), [",.", ".,"])
def test_thousands_marks_are_never_guessed(read, thousands, decimal):
    counts = np.random.default_rng(1).integers(5, 20_000, (N, 4))
    content = (
        table(counts)
        .map(lambda x: x if isinstance(x, str) else f"{x:,}".replace(",", thousands))
        .to_csv(sep=";")
    )
    with pytest.raises(InputError, match="decimal mark or a thousands mark"):
        read(content)
    assert_clean(read(content, decimal=decimal).adata, counts)
    assert_clean(
        read(content, decimal=thousands).adata, np.where(counts >= 1000, counts / 1000, counts)
    )


@pytest.mark.parametrize("marks", [",.", ".,"])
def test_a_thousands_mark_before_the_decimal_mark_is_no_guess(read, marks):
    values = VALUES * 1000 + 0.25
    frame = table(values).map(
        lambda x: x if isinstance(x, str) else f"{x:,.2f}".translate(str.maketrans(",.", marks))
    )
    assert_clean(read(frame.to_csv(sep=";")).adata, values.round(2))


def test_a_stated_decimal_mark_does_not_turn_the_other_into_thousands(read):
    with pytest.raises(InputError, match="Row 2, column 'CD3E' holds"):
        read(table().to_csv(sep=";"), decimal=",")


def test_headers_that_are_missing_or_made_of_numbers(read):
    frame = pd.DataFrame(VALUES)
    for content in (
        frame.to_csv(index=False, header=False),
        frame.to_csv(index=False),
        frame.to_csv(),
    ):
        np.testing.assert_array_equal(read(content).adata.X, VALUES.astype(np.float32))
    labelled = read(frame.assign(label=np.arange(N) % 3).to_csv(index=False)).adata
    assert (labelled.shape, list(labelled.obs)) == ((N, 4), ["label"])
    with pytest.raises(InputError, match="`header=True`"):
        read(pd.DataFrame(np.tile(VALUES, 2), columns=np.arange(400.5, 408)).to_csv(index=False))
    entrez = frame.set_axis([916, 931, 925, 4818], axis=1).to_csv(index=False)
    with pytest.raises(InputError, match="`header=True`"):
        read(entrez)
    assert list(read(entrez, header=True).adata.var_names) == ["916", "931", "925", "4818"]
    assert read(entrez, header=False).adata.n_obs == N + 1


def test_genes_in_rows(read):
    assert_clean(read(table()[["type", *GENES]].T.to_csv(), transpose=True).adata)
    with pytest.raises(InputError, match="`transpose=True`"):
        read(table()[GENES].T.to_csv(index_label="gene"))


def test_choice_of_columns(read):
    content = (
        table()
        .assign(**{"dose [uM]": np.resize([0.5, 2, np.nan], N), "cluster": np.arange(N) % 3})
        .to_csv()
    )
    adata = read(content, exclude_columns=("dose [*",)).adata
    assert_clean(adata)
    np.testing.assert_array_equal(adata.obs["dose [uM]"][:3], [0.5, 2, np.nan])
    assert list(read(content, columns=("cluster", "*7", "CD3E")).adata.var_names) == [
        "CD3E",
        "NKG7",
        "cluster",
    ]
    with pytest.raises(InputError, match="Did you mean 'CD3E'"):
        read(content, columns=("CD3",))
    with pytest.raises(InputError, match="column 'type' holds 'T'"):
        read(content, columns=("type",))


def test_names_keep_their_spelling(read):
    for names in (
        [f"{row:03}" for row in range(N)],
        [str(10**17 + row) for row in range(N)],
        ["NA", *CELLS[1:]],
    ):
        assert list(read(table().set_axis(names).to_csv()).adata.obs_names) == names


def test_the_notes_say_what_was_read(read):
    notes = "\n".join(
        read(
            "Title\n" + table().assign(cell_id=np.arange(N)[::-1]).to_csv(sep=";", decimal=",")
        ).notes
    )
    for fact in (
        "130 cells, 4 features",
        "semicolons, decimal commas, 1 row(s)",
        "CD3E, MS4A1, nan, NKG7",
    ):
        assert fact in notes
    assert "Set aside in obs: type, cell_id" in notes
