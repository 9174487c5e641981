"""FCS output, as two libraries read it: each original value and keyword, the map, the sample."""

import struct

import anndata
import flowio
import numpy as np
import pytest

import scale_tsne
from scale_tsne._errors import InputError
from scale_tsne._io.readers import read_inputs
from scale_tsne._io.readers.event_checksums import checksums
from scale_tsne._io.saving.fcs import save_fcs
from scale_tsne._options.reading import ReadOptions

CHANNELS = {"FSC-A": "", "FL1-A": "CD3/TCR", "FL2-A": "CD8α|β", "FL3-A": "CD19"}  # noqa: RUF001
SPILL = "2,FL1-A,FL2-A,1,0.1,0.2,1"


def tube(path, events, order=(0, 1, 2, 3), **extra):
    """Written from the standard, big-endian, with no library."""
    events = events[:, list(order)]
    kind = {"f4": "F", "f8": "D"}.get(events.dtype.str[1:], "I")
    words = {
        "$BYTEORD": "4,3,2,1",
        "$DATATYPE": kind,
        "$MODE": "L",
        "$NEXTDATA": 0,
        "$PAR": len(order),
    }
    words |= {
        "$TOT": len(events),
        "$BEGINDATA": 2000,
        "$ENDDATA": 1999 + events.nbytes,
        "$CYT": "Aurora",
    }
    words |= {
        "$SPILLOVER": SPILL,
        "TUBE NAME": path.stem,
        "NOTE": "costs $5",
        "$CARRIERID": "plate 7",
    }
    for number, at in enumerate(order, start=1):
        name, marker = list(CHANNELS.items())[at]
        bits = 8 * events.itemsize
        words |= {
            f"$P{number}N": name,
            f"$P{number}B": bits,
            f"$P{number}E": "0,0",
            f"$P{number}R": 2 ** min(bits, 32),
        }
        words |= {f"$P{number}S": marker} if marker else {}
    text = "".join(f"!{key}!{value}" for key, value in (words | extra).items()).encode() + b"!"
    header = b"FCS3.1    " + b"".join(
        b"%8d" % at for at in (58, 57 + len(text), 2000, 1999 + events.nbytes, 0, 0)
    )
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(
        (header + text).ljust(2000)
        + struct.pack(f">{events.size}{events.dtype.char}", *events.flat)
    )
    return path


def values(seed, dtype=np.float32, top=1e5):
    return (np.random.default_rng(seed).random((20 + seed, 4)) * top).astype(dtype)


def mapped(paths):
    adata = scale_tsne.read(paths, cofactor=150, compensate=True)
    adata.obsm["X_tsne"] = np.random.default_rng(9).normal(size=(adata.n_obs, 2)).astype(np.float32)
    return adata


def stored(path):
    FlowCal = pytest.importorskip("FlowCal")

    events = flowio.FlowData(path).as_array(preprocess=False)
    np.testing.assert_array_equal(FlowCal.io.FCSFile(str(path)).data, events)
    return events


@pytest.mark.parametrize(("dtype", "top"), [("f4", 1e5), ("f8", 1e5), ("u2", 6e4), ("u4", 4e9)])
def test_tubes_in_one_file_keep_every_value(dtype, top, tmp_path):
    first, second = values(1, dtype, top), values(2, dtype, top)
    adata = mapped(
        [tube(tmp_path / "a.fcs", first), tube(tmp_path / "b.fcs", second, order=(3, 0, 1, 2))]
    )
    scale_tsne.write(out := tmp_path / "out.fcs", adata)
    expected = np.column_stack(
        [np.vstack([first, second]), adata.obsm["X_tsne"], [1] * 21 + [2] * 22]
    )
    np.testing.assert_array_equal(stored(out), expected)
    data = flowio.FlowData(out)
    assert data.pnn_labels == [*CHANNELS, "tSNE_1", "tSNE_2", "SampleID"] and data.pns_labels[
        :4
    ] == [*CHANNELS.values()]
    assert (data.text["spillover"], data.text["scale_tsne_sample_2"]) == (
        SPILL,
        "b",
    ) and "tube name" not in data.text
    assert list(scale_tsne.read(out, cofactor=150, compensate=False).var_names) == list(
        adata.var_names
    )


def test_a_folder_gets_each_tube_with_its_own_keywords_and_scales(tmp_path):
    FlowCal = pytest.importorskip("FlowCal")

    amplified = {"$P2E": "4,1", "$P2R": 1024, "$P3G": "2.5"}
    paths = [
        tube(tmp_path / "a.fcs", values(1, "u2", 1000), **amplified),
        tube(tmp_path / "b.fcs", values(2)),
    ]
    whole = mapped(paths)
    adata = whole[::-1][1:].copy()
    with pytest.raises(InputError, match=r"differ in FL2-A, .*Name a folder"):
        scale_tsne.write(tmp_path / "out.fcs", adata)
    with pytest.raises(InputError, match="is an input"):
        scale_tsne.write(f"{tmp_path}/", adata)
    scale_tsne.write(f"{tmp_path}/new/tubes/", adata)
    places = whole.obsm["X_tsne"].copy()
    places[-1] = np.nan
    for path, part in zip(paths, np.split(places, [21]), strict=True):
        out = tmp_path / "new" / "tubes" / path.name
        np.testing.assert_array_equal(stored(out)[:, 4:6], part)
        np.testing.assert_allclose(
            flowio.FlowData(out).as_array()[:, :4], flowio.FlowData(path).as_array(), 1e-7
        )
        text = FlowCal.io.FCSFile(str(out)).text
        assert [text[key] for key in ("TUBE NAME", "NOTE", "$CARRIERID", "$CYT")] == [
            *(path.stem, "costs $5", "plate 7", "Aurora")
        ]
    assert not (tmp_path / "out.fcs").exists()


def test_a_second_map_keeps_the_first(tmp_path):
    scale_tsne.write(tmp_path / "once.fcs", mapped(tube(tmp_path / "a.fcs", values(1))))
    scale_tsne.write(tmp_path / "twice.fcs", mapped(tmp_path / "once.fcs"))
    assert len(set(flowio.FlowData(tmp_path / "twice.fcs").pnn_labels)) == 10
    assert mapped(tmp_path / "twice.fcs").n_vars == 3


@pytest.mark.parametrize(
    "other", [{"$SPILLOVER": SPILL.replace("0.1", "0.3")}, {"$TIMESTEP": "0.1"}]
)
def test_tubes_whose_keywords_one_file_cannot_hold_need_a_folder(tmp_path, other):
    adata = mapped(
        [tube(tmp_path / "a.fcs", values(1)), tube(tmp_path / "b.fcs", values(2), **other)]
    )
    with pytest.raises(InputError, match=rf"differ in \{min(other)}.*Name a folder"):
        scale_tsne.write(tmp_path / "out.fcs", adata)
    scale_tsne.write(f"{tmp_path}/tubes/", adata)
    np.testing.assert_array_equal(mapped(f"{tmp_path}/tubes/*").X.compute(), adata.X.compute())


def test_a_logarithmic_amplifier_reads_back_alike_in_two_libraries_and_in_one_that_ignores_it(
    tmp_path,
):
    FlowCal = pytest.importorskip("FlowCal")

    events = values(1, "u2", 1000)
    path = tube(
        tmp_path / "a.fcs", events, **{"$P2E": "4,0", "$P2R": 1024, "$P4E": "3,0.1", "$P4R": 1024}
    )
    scale_tsne.write(out := tmp_path / "out.fcs", mapped(path))
    linear = np.column_stack(
        [10 ** (4 * (events[:, 1] / 1024)), 0.1 * 10 ** (3 * (events[:, 3] / 1024))]
    )
    for found in (
        flowio.FlowData(out).as_array(),
        FlowCal.transform.to_rfi(FlowCal.io.FCSData(str(out))),
        stored(out),
    ):
        np.testing.assert_allclose(np.asarray(found)[:, [1, 3]], linear, rtol=1e-6)
    assert flowio.FlowData(out).pnr_values[1:4:2] == [10_000, 100]


def test_keywords_keep_their_bytes(tmp_path):
    path = tube(tmp_path / "a.fcs", values(1), NOTE="5 ?l!! $5")
    path.write_bytes(path.read_bytes().replace(b"5 ?l", b"5 \xb5l"))  # Latin-1
    scale_tsne.write(tmp_path / "out.fcs", mapped(path))
    assert b"5 \xb5l! $5" in (tmp_path / "out.fcs").read_bytes()


@pytest.fixture
def pair(tmp_path):
    """Two tubes with as many events, so that only their values tell them apart."""
    return [tube(tmp_path / "a.fcs", values(1)), tube(tmp_path / "b.fcs", values(2)[:21])]


def assert_refused(adata, folder, message="scale_tsne.read"):
    for output in ("out.fcs", "tubes/"):
        with pytest.raises(InputError, match=message):
            scale_tsne.write(f"{folder}/{output}", adata)
        assert not (folder / output).exists()


ANEW = {
    "other events": values(3)[:21],
    "another order": values(1)[::-1],
    "one value": np.where(values(1) == values(1)[7, 0], np.nextafter(values(1), 0), values(1)),
    "two signs": values(1) * np.float32([1, -1, -1, 1]),
    "two channels swapped": values(1)[:, [0, 2, 1, 3]],
}


@pytest.mark.parametrize("change", ANEW)
def test_a_tube_that_was_exported_anew_is_refused(pair, tmp_path, change):
    options = ReadOptions(cofactor=5, compensate=True)
    objects, parts = (
        [mapped(pair[0]), mapped(pair)],
        read_inputs(pair, options, scratch=tmp_path).parts,
    )
    tube(pair[0], ANEW[change])
    for adata in objects:
        assert_refused(adata, tmp_path, "not the events in .*a.fcs")
    with pytest.raises(InputError, match="exported anew"):
        save_fcs(
            tmp_path / "out.fcs",
            parts,
            options,
            {"X_tsne": objects[1].obsm["X_tsne"]},
            {},
            as_folder=False,
        )


def test_a_damaged_tube_is_named(pair, tmp_path):
    adata = mapped(pair)
    pair[1].write_bytes(pair[1].read_bytes()[:-50])
    assert_refused(adata, tmp_path, "b.fcs cannot be read")


@pytest.mark.filterwarnings("ignore:Observation names")
@pytest.mark.parametrize("uns_merge", [None, "same", "unique", "first", "only"])
def test_tubes_that_were_joined_by_hand_never_get_other_events(pair, tmp_path, uns_merge):
    one, other = map(mapped, pair)
    for pieces in ([one, other], [one[:10], other[10:]], [one, one]):
        joined = anndata.concat(pieces, uns_merge=uns_merge, label="sample", keys=["a", "b"])
        if "path" in joined.uns.get("inputs", ()):
            assert_refused(joined, tmp_path)
        else:
            scale_tsne.write(tmp_path / "values.fcs", joined)
            written = stored(tmp_path / "values.fcs")
            np.testing.assert_array_equal(written[:, : joined.n_vars], joined.X)


def test_cells_keep_their_places_through_subsets_joins_and_files(pair, tmp_path):
    (tmp_path / "sheet.csv").write_text("sample,event\na,0\nb,1\n")  # as in survival data
    whole = scale_tsne.read(
        pair, False, cofactor=5, compensate=True, samples=tmp_path / "sheet.csv"
    )
    whole.obsm["X_tsne"] = np.arange(84, dtype=np.float32).reshape(42, 2)
    rows = np.random.default_rng(0).permutation(42)
    adata = anndata.concat([whole[rows[:9]], whole[rows[9:30]]], uns_merge="same")
    adata.obs_names, adata.X = [f"cell{at}" for at in range(30)], adata.X * 2
    adata.obs = adata.obs.drop(columns="FSC-A").astype({"event": float, "sample": str})
    scale_tsne.write(tmp_path / "study.h5ad", adata)
    tube(pair[0], values(1), NOTE="annotated later")
    scale_tsne.write(tmp_path / "out.fcs", scale_tsne.read(tmp_path / "study.h5ad"))
    whole.obsm["X_tsne"][rows[30:]] = np.nan
    np.testing.assert_array_equal(stored(tmp_path / "out.fcs")[:, 4:6], whole.obsm["X_tsne"])


EDITS = {
    "samples swapped": lambda obs: obs.assign(sample=obs["sample"].to_numpy()[::-1]),
    "samples renamed": lambda obs: obs.assign(sample="x"),
    "no samples": lambda obs: obs.drop(columns="sample"),
    "events reversed": lambda obs: obs.assign(event=20 - obs["event"]),
    "events from 1": lambda obs: obs.assign(event=obs["event"] + 1),
    "events from the end": lambda obs: obs.assign(event=obs["event"] - 21),
    "events as labels": lambda obs: obs.assign(event="relapse"),
    "checksums cleared": lambda obs: obs.assign(event_checksum=0),
}


@pytest.mark.parametrize("edit", EDITS)
def test_cells_whose_events_cannot_be_proved_are_refused(pair, tmp_path, edit):
    adata = mapped(pair)
    adata.obs = EDITS[edit](adata.obs)
    assert_refused(adata, tmp_path, "scale_tsne.read|obs.'sample'")


def test_checksums_keep_the_formula_that_saved_studies_hold():
    events = np.random.default_rng(0).normal(size=(20_000, 3)).astype(">f4")
    for event, found in zip(events[::997], checksums(events)[::997], strict=True):
        expected = 0
        for bits in struct.unpack("3Q", struct.pack("3d", *event)):
            expected ^= bits
            expected = (expected ^ expected >> 32) * 0x9E3779B97F4A7C15 % 2**64
        assert found == expected >> 33
