"""FCS files as the makers write them: their channels, their faults, compensation and cofactors."""

from itertools import permutations

import anndata
import numpy as np
import pandas as pd
import pytest

from scale_tsne import read, write
from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

flowio = pytest.importorskip("flowio")
EVENTS = np.random.default_rng(0).uniform(1, 5000, (50, 24)).astype(np.float32)


def fcs(channels, events=None, version="3.1", more=False, end=0, header_shift=0, **keywords):
    """The bytes of one data set. A channel is "detector" or "detector=marker"."""
    channels = [channel.partition("=") for channel in channels.split("|")]
    events = EVENTS[:, : len(channels)] if events is None else events
    data = (events if events.dtype.names else events.astype("<f4")).tobytes()
    first, last = 4096, 4095 + len(data) + end
    text = {
        "$BEGINDATA": first,
        "$ENDDATA": last,
        "$BYTEORD": "1,2,3,4",
        "$DATATYPE": "F",
        "$MODE": "L",
    }
    text |= {"$NEXTDATA": more * (first + len(data)), "$PAR": len(channels), "$TOT": len(events)}
    for at, (name, _, marker) in enumerate(channels, 1):
        text |= {f"$P{at}N": name, f"$P{at}B": 32, f"$P{at}E": "0,0", f"$P{at}R": 262144}
        text |= {f"$P{at}S": marker} if marker else {}
    text = "|" + "".join(
        f"{key}|{value}|" for key, value in (text | keywords).items() if value is not None
    )
    header = f"FCS{version}    " + "".join(
        f"{at:8}" for at in (58, 57 + len(text), first, last + header_shift, 0, 0)
    )
    return (header + text).encode().ljust(first) + data


WHOLE = EVENTS.astype(int)


def integers(channels, events, bits, order="little", **keywords):
    """`fcs` for whole numbers of any widths."""
    fields = [("", f"V{size // 8}") for size in bits]
    rows = [
        tuple(int(value).to_bytes(size // 8, order) for value, size in zip(row, bits, strict=True))
        for row in events
    ]
    layout = {"$DATATYPE": "I", "$BYTEORD": "1,2,3,4" if order == "little" else "4,3,2,1"}
    layout |= {f"$P{at}B": size for at, size in enumerate(bits, 1)}
    return fcs(channels, np.array(rows, fields), **layout, **keywords)


@pytest.fixture
def tube(tmp_path):
    def save(content, name="a.fcs"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


MAKERS = {
    "BD Diva": "FSC-A|FSC-H|SSC-W|FITC-A=CD3|FITC-H=CD3|FITC-W=CD3|PE-A=CD4|Time",
    "BD Calibur": "FSC-H=FSC-Height|SSC-H|FL1-H=CD3|FL2-H=CD4|FL2-A|FL2-W|Time=Time (51.20 sec.)",
    "BD Discover": (
        "LightLoss (Violet)-A|SSC (Imaging)-A|B1 (500)-A=CD3|B1 (500)-T|B2-A=CD4|B2-H|Size (FSC)|"
        "Sorted"
    ),
    "Beckman Navios": (
        "FS INT LIN|SS PEAK LIN|FS TOF LIN|FL1 INT LOG=CD3|FL1 PEAK LOG|FL2 INT LOG=CD4|TIME"
    ),
    "Beckman CytoFLEX": (
        "FSC-A|FL1-H=CD3-H|FL1-A=CD3|FL2-A=CD4|FL5-A=Violet SSC-A|VSSC1-Width|FSC-Width|Time"
    ),
    "Beckman Astrios": (
        "488-FSC1-Area|488-SSC-Height|488-513/26-Area=CD3|488-513/26-Height|FL2-Area=CD4|TimeMSW"
    ),
    "Sony": "TIME|FSC-A|BSC-A|BSC-H|FL1-A=CD3|FL2-A=CD4|Index",
    "Miltenyi": "HDR-CE|HDR-SE|HDR-T|HDR-V|FSC-A|V1-A=CD3|V1-H|V2-W|B1-A=CD4",
    "Cytek": "Time|SSC-B-A|SSC-B-H|FSC-A|BV421-A=CD3|PE-A=CD4",
    "Thermo": "Event|Time|FSC-A|BL1-A=CD3|YL1-A=CD4|BL1-H=CD3|YL1-H=CD4|BL1-W|YL1-W",
    "Standard BioTools": "Time|Event_length|Er170Di=CD3|Nd145Di=CD4|Center|Offset|Width|Residual",
    "FlowJo": "FSC-A|FITC-A=CD3|PE-A=CD4|Comp-FITC-A=CD3|Comp-PE-A=CD4|SampleID|tSNE_of_a_1|UMAP_2",
    "scale_tsne": "CD3|CD4|tSNE_1|tSNE_2|wide_1|wide_2|SampleID",
}


@pytest.mark.parametrize("maker", MAKERS)
def test_only_markers_are_features(tube, maker):
    adata = read(tube(fcs(MAKERS[maker], SCALE_TSNE_CHANNELS="wide_1,wide_2")), cofactor=0)
    assert list(adata.var_names) == ["CD3", "CD4"]
    detectors = [channel.partition("=")[0] for channel in MAKERS[maker].split("|")]
    np.testing.assert_array_equal(
        adata.X, EVENTS[:, [detectors.index(name) for name in adata.var["channel"]]]
    )
    assert len(adata.obs.columns) == len(detectors) - 2 + 2  # with the event's number and checksum
    heights = [name for name in adata.var["channel"] if name.endswith(("-W", "Height", "-H"))]
    assert heights == (["FL1-H", "FL2-H"] if maker == "BD Calibur" else [])


@pytest.mark.parametrize(
    "fault",
    [{"end": 1}, {"header_shift": 1}, {"header_shift": -12}, {"end": -12, "header_shift": 12}],
)
def test_a_wrong_end_of_the_data_is_overcome(tube, fault):
    np.testing.assert_array_equal(read(tube(fcs("A|B|C", **fault)), cofactor=0).X, EVENTS[:, :3])


def test_a_damaged_file_gets_no_advice_from_the_library(tube):
    for content in (
        fcs("A|B|C", end=-2),
        fcs("A|B|C")[:-40],
        fcs("A|B|C")[:90],
        fcs("A|B", **{"$BYTEORD": "3,4,1,2"}),
    ):
        with pytest.raises(InputError, match=r"cannot be read as an FCS file \([^=`]*\)\. Export"):
            read(tube(content), cofactor=0)


def test_several_data_sets(tube):
    coarse = fcs("FL1 INT LOG=CD3|FL2 INT LOG=CD4", EVENTS[:, :2] // 64, "2.0", more=True)
    path = tube(coarse + fcs("FL1-A|FL2-A", version="3.0"), "a.LMD")
    assert list(read(path, cofactor=0).var_names) == ["CD3", "CD4"]
    np.testing.assert_array_equal(read(path, cofactor=0).X, EVENTS[:, :2])
    np.testing.assert_array_equal(read(path, cofactor=0, data_set=1).X, EVENTS[:, :2] // 64)
    assert read([path], cofactor=0, data_set=1).uns["inputs"]["data_set"] == 1
    with pytest.raises(InputError, match="holds 2 data set"):
        read(path, cofactor=0, data_set=3)
    plate = tube(fcs("A|B", more=True) + fcs("A|B", EVENTS[:9, :2]))
    with pytest.raises(InputError, match="Choose one with `data_set`"):
        read(plate, cofactor=0)
    assert [read(plate, cofactor=0, data_set=number).n_obs for number in (1, 2)] == [50, 9]


def test_an_lmd_file_whose_fine_events_cannot_be_compensated_gives_the_compensated_ones(tube):
    coarse = fcs("FL1 LOG|FL2 LOG", EVENTS[:, :2] // 64, "2.0", more=True, **{"$DFC1TO2": "13.4"})
    np.testing.assert_array_equal(
        read(tube(coarse + fcs("FL1|FL2", version="3.0")), cofactor=0).X, EVENTS[:, :2] // 64
    )
    fine = fcs("FL1|FL2", version="3.0", **{"$SPILLOVER": "2,1,2,1,0,0,1"})
    np.testing.assert_array_equal(read(tube(coarse + fine), cofactor=0).X, EVENTS[:, :2])


def test_a_keyword_without_a_value_hides_no_other(tube):
    content = fcs("A|B=CD4/CD8|C", **{"$P1E": "", "$P2R": "", "NOTE": "||a", "$P3S": "CD3||TCR"})
    adata = read(tube(content), cofactor=0)
    assert list(adata.var_names) == ["A", "CD4/CD8", "CD3|TCR"]
    np.testing.assert_array_equal(adata.X, EVENTS[:, :3])


def test_amplifiers_gains_and_time_are_scaled_as_by_flowio(tube):
    scales = {
        "$P1E": "4,0",
        "$P1R": 8192,
        "$P2E": "2,0.1",
        "$P2R": 8192,
        "$P3G": 2.5,
        "$P4G": 9,
        "$TIMESTEP": 0.01,
    }
    path = tube(integers("A|B|C|Time", WHOLE[:, :4], [32] * 4, **scales))
    adata = read(path, cofactor=0)
    np.testing.assert_allclose(
        np.column_stack([adata.X, adata.obs["Time"]]), flowio.FlowData(path).as_array(), 1e-7
    )


def test_a_wrong_count_of_events_neither_loses_events_nor_adds_padding(tube):
    padded = np.vstack([EVENTS[:, :3], np.zeros((4, 3))])
    for content in (
        fcs("A|B|C", padded, **{"$TOT": 50}),
        *(fcs("A|B|C", **{"$TOT": count}) for count in (0, 40, 60)),
    ):
        np.testing.assert_array_equal(read(tube(content), cofactor=0).X, EVENTS[:, :3])


@pytest.mark.parametrize(("order", "default"), [("<", "F"), (">", "I")])
def test_fcs_3_2_gives_each_channel_its_own_type_and_needs_no_mode(tube, tmp_path, order, default):
    kinds = {"f4": "F", "u4": "I", "f8": "D", "u2": "I", "u8": "I"}
    events = np.rec.fromarrays(EVENTS[:, :5].T.round(), [("", order + kind) for kind in kinds])
    events["f3"] |= 2**15  # a flag above the range
    keywords = {
        "$MODE": None,
        "$DATATYPE": default,
        "$BYTEORD": "1,2,3,4" if order == "<" else "4,3,2,1",
        "$P4R": 6000,
    }
    for at, (kind, letter) in enumerate(kinds.items(), 1):
        keywords |= {
            f"$P{at}B": 8 * int(kind[1]),
            f"$P{at}DATATYPE": None if letter == default else letter,
        }
    keywords |= {"$P1ANALYTE": "CD3", "$P5TYPE": "Classification"}
    adata = read(tube(fcs("A|B|C|D|E", events, "3.2", **keywords)), cofactor=0)
    np.testing.assert_array_equal(np.column_stack([adata.X, adata.obs["E"]]), EVENTS[:, :5].round())
    assert list(adata.var_names) == ["CD3", "B", "C", "D"]
    adata.obsm["X_tsne"] = EVENTS[:, :2]
    write(tmp_path / "out.fcs", adata)
    np.testing.assert_array_equal(
        flowio.FlowData(tmp_path / "out.fcs").as_array()[:, :5], EVENTS[:, :5].round()
    )
    np.testing.assert_array_equal(read(tmp_path / "out.fcs", cofactor=0).X, adata.X)


TECHNICAL = (
    "Ir191Di=191Ir_DNA1|Ir193Di=DNA Intercalator 2|Rh103Di=103Rh_Viability|"
    "Pt195Di=195Pt_Live/Dead|Pt198Di=cisplatin|Ce140Di=140Ce_EQ_Beads|La139Di=Bead1|"
    "Pd102Di=102Pd|Pd104Di=MCB2|Cd106Di=106Cd_CD45_barcode|BCKG190Di=190BCKG|"
    "Xe131Di=131Xe_Environ|Ba138Di|Nd150Di=150Nd"
)
ON_THE_SAME_METALS = (
    "Pt194Di=194Pt_CD8|Pd110Di=PD-1|Eu151Di=CD123_EQ2|I127Di=127I_IdU|Cd111Di=CD110|Ce142Di=DNAM-1"
)


def test_a_mass_cytometers_technical_channels_go_to_obs_and_markers_on_their_metals_stay(tube):
    adata = read(path := tube(fcs(f"{TECHNICAL}|{ON_THE_SAME_METALS}")), cofactor=5)
    assert list(adata.var_names) == [
        channel.split("=")[1] for channel in ON_THE_SAME_METALS.split("|")
    ]
    np.testing.assert_array_equal(adata.obs["191Ir_DNA1"], EVENTS[:, 0])
    assert read(path, cofactor=5, columns="*DNA*").n_vars == 3
    live_cell_barcodes = fcs(
        "Cd106Di=106Cd_CD45|Cd110Di=110Cd_CD45|Cd111Di=111Cd_CD45|Er170Di=CD3|Nd145Di=CD4"
    )
    assert list(read(tube(live_cell_barcodes), cofactor=5).var_names) == ["CD3", "CD4"]


def test_a_mark_for_a_missing_value_is_named_before_arcsinh_hides_it(tube):
    events = EVENTS[:, :2].copy()
    events[4, 1] = 3e38
    with pytest.raises(InputError, match=r"Column 'B' holds 3e\+38 for '4'"):
        read(tube(fcs("A|B", events, SPILL="2,A,B,1,0.1,0.2,1")), cofactor=150)


SPILL = np.array([[1, 0.2, 0.01], [0.05, 1, 0.3], [0, 0.1, 1]])
PANEL = "FSC-A|FL1-A=CD3|FL2-A=CD4|FL3-A=CD8"


def spillover(matrix=SPILL, channels="FL3-A,FL1-A,FL2-A"):
    return {"$SPILLOVER": f"3,{channels}," + ",".join(map(str, matrix.ravel()))}


MIXED = EVENTS[:, :4].astype(float)
MIXED[:, [3, 1, 2]] = MIXED[:, [3, 1, 2]] @ SPILL
MATRIX = spillover()["$SPILLOVER"]
STORED_AS = {
    "the standard": spillover(),
    "numbered channels": spillover(channels="4,2,3"),
    "BD": {"SPILL": MATRIX},
    "$COMP": {"$COMP": MATRIX},
    "decimal commas": {"$SPILLOVER": MATRIX.replace(".", ",")},
    "percent": spillover(SPILL * 100),
    "names that R changed": spillover(channels="FL3.A,FL1.A,FL2.A"),
    "beside one without values": {"$SPILLOVER": "2,FL1-A,FL2-A", "SPILL": MATRIX},
}


@pytest.mark.parametrize("form", STORED_AS)
def test_compensation_recovers_what_was_mixed(tube, form):
    path = tube(fcs(PANEL, MIXED, **STORED_AS[form]))
    np.testing.assert_allclose((adata := read(path, cofactor=0)).X, EVENTS[:, 1:4], atol=0.002)
    np.testing.assert_allclose(
        read(path, cofactor=0, compensate=True, columns="CD4").X, EVENTS[:, [2]], atol=0.002
    )
    np.testing.assert_allclose(
        (declined := read(path, cofactor=0, compensate=False)).X, MIXED[:, 1:], rtol=1e-6
    )
    assert "compensation" in adata.uns and "compensation" not in declined.uns


def test_a_matrix_in_the_supplemental_text_is_applied_and_written(tube, tmp_path):
    supplement, first = f"/$SPILLOVER/{MATRIX}/".encode(), len(fcs(PANEL))
    where = {"$BEGINSTEXT": first, "$ENDSTEXT": first + len(supplement) - 1}
    adata = read(tube(fcs(PANEL, MIXED, **where) + supplement), cofactor=0)
    np.testing.assert_allclose(adata.X, EVENTS[:, 1:4], atol=0.002)
    adata.obsm["X_tsne"] = EVENTS[:, :2]
    write(tmp_path / "out.fcs", adata)
    assert flowio.FlowData(tmp_path / "out.fcs").text["spillover"] == MATRIX
    np.testing.assert_allclose(
        read(tube(fcs(PANEL, MIXED, **where) + b"PK\3\4\xff"), cofactor=0).X, MIXED[:, 1:], 1e-6
    )


def test_a_matrix_without_names_needs_a_choice_unless_it_tells_what_was_subtracted(tube):
    path = tube(
        fcs(
            "FL3-A|FL1-A|FL2-A",
            MIXED[:, [3, 1, 2]],
            **{"$COMP": MATRIX.replace("FL3-A,FL1-A,FL2-A,", "")},
        )
    )
    with pytest.raises(InputError, match=r"`compensate=True`.*`compensate=False`"):
        read(path, cofactor=0)
    np.testing.assert_allclose(
        read(path, cofactor=0, compensate=True).X, EVENTS[:, [3, 1, 2]], atol=0.002
    )
    subtracted = tube(fcs("A|B", **{"$COMP": "2,0.0,-0.1,-40.0,0.0"}))
    np.testing.assert_array_equal(read(subtracted, cofactor=0).X, EVENTS[:, :2])


@pytest.mark.parametrize("seed", range(5))
def test_values_are_never_compensated_twice_nor_after_a_transformation(tube, seed):
    random = np.random.default_rng(seed)
    true = np.eye(3)[random.integers(3, size=900)] * random.lognormal(
        9, 0.5, (900, 3)
    ) + random.normal(50, 60, (900, 3))
    panel, keyword = "FL3-A|FL1-A|FL2-A", spillover()
    for values, expected in (
        (true @ SPILL, true),
        (true, true),
        (np.arcsinh(true / 150), np.arcsinh(true / 150)),
    ):
        np.testing.assert_allclose(
            read(tube(fcs(panel, values, **keyword)), cofactor=0).X, expected, atol=0.01
        )
    forced = read(tube(fcs(panel, true, **keyword)), cofactor=0, compensate=True)
    np.testing.assert_allclose(forced.X @ SPILL, true, atol=0.01)


@pytest.mark.parametrize("marked", ["Comp-{}", "FJComp-{}", "<{}>"])
@pytest.mark.parametrize("labels", [("", "", ""), ("=CD3", "=CD4", "=CD8")])
def test_compensated_and_raw_tubes_can_be_mixed(tube, marked, labels):
    def panel(form):
        return "|".join(
            ["FSC-A", *(form.format(f"FL{at}-A") + label for at, label in enumerate(labels, 1))]
        )

    paths = [
        tube(fcs(panel(marked), **spillover())),
        tube(fcs(panel("{}"), MIXED, **spillover()), "b.fcs"),
    ]
    for compensate in (None, True):
        adata = read(paths, cofactor=0, compensate=compensate)
        np.testing.assert_allclose(adata.X, np.tile(EVENTS[:, 1:4], (2, 1)), atol=0.002)
        assert "compensation" in adata.uns


@pytest.mark.slow
def test_compensation_agrees_with_flowkit(tube):
    flowkit = pytest.importorskip("flowkit")
    path = tube(fcs(PANEL, **spillover(channels="FL1-A,FL2-A,FL3-A"), **{"$P3G": 2}))
    sample = flowkit.Sample(str(path))
    sample.apply_compensation(sample.metadata["spillover"])
    np.testing.assert_allclose(
        read(path, cofactor=0, compensate=True).X, sample.get_events("comp")[:, 1:], rtol=1e-6
    )


def test_compensation_that_cannot_be_done_is_refused(tube):
    cases = {
        "no spillover": {},
        "singular": spillover(np.ones((3, 3))),
        r"lacks \(X\)": spillover(channels="X,2,3"),
    }
    for message, keywords in cases.items():
        with pytest.raises(InputError, match=message):
            read(tube(fcs(PANEL, **keywords)), cofactor=5, compensate=True)
    for keywords in (*list(cases.values())[1:], {"SPILL": MATRIX[:-8]}):
        with pytest.raises(InputError, match="`compensate=False`"):
            read(tube(fcs(PANEL, **keywords)), cofactor=5)
        assert read(tube(fcs(PANEL, **keywords)), cofactor=5, compensate=False).n_vars == 3


def test_a_cofactor_for_each_channel(tube):
    path, expected = tube(fcs(PANEL)), np.arcsinh(EVENTS[:, 1:4] / [500, 150, 5])
    for cofactor in (
        {"CD3": 500, "*": 150, "FL3-A": 5},
        [500, 150, 5],
        "CD3=500,CD8=5,150",
        np.array([500, 150, 5]),
    ):
        np.testing.assert_allclose(read(path, cofactor=cofactor).X, expected, rtol=1e-6)
    np.testing.assert_array_equal(read(path, cofactor={"CD*": 5, "CD4": 0}).X[:, 1], EVENTS[:, 2])
    cases = {
        "no value for CD4, CD8": {"CD3": 5},
        "Did you mean 'CD3'": {"CD33": 5},
        "2 values for 3": [5, 5],
    }
    for message, cofactor in (cases | {"greater than or equal to 0": {"CD3": -5}}).items():
        with pytest.raises(InputError, match=message):
            read(path, cofactor=cofactor)
    assert ReadOptions(cofactor=("150",)).cofactor == 150


def test_tubes_are_stacked_by_marker(tube, tmp_path):
    tube(fcs(PANEL), "a.fcs")
    tube(fcs("FSC-A|FL1-A=CD8|FL2-A=CD4|FL3-A=CD3"), "b.fcs")
    with pytest.raises(InputError, match="different values in different files"):
        read(tmp_path / "*.fcs", cofactor=[5, 50, 500])
    adata = read(tmp_path / "*.fcs", cofactor=5)
    np.testing.assert_allclose(
        adata.X, np.arcsinh(np.vstack([EVENTS[:, 1:4], EVENTS[:, 3:0:-1]]) / 5), rtol=1e-6
    )
    assert (list(adata.obs["event"]), adata.uns["inputs"]["sample"]) == (
        2 * list(range(50)),
        ["a", "b"],
    )


def test_a_marker_that_tubes_spell_differently_is_matched_or_the_choice_is_named(tube):
    first, both = (
        tube(fcs("Er170Di=170Er_CD3|Yb174Di=HLA-DR|Nd146Di=CD8")),
        np.tile(EVENTS[:, :3], (2, 1)),
    )
    adata = read(
        [first, tube(fcs("Er170Di=cd3|Yb174Di=174Yb_HLA_DR|Nd146Di=CD 8"), "b.fcs")], cofactor=0
    )
    np.testing.assert_array_equal(adata.X, both)
    assert list(adata.var_names) == ["170Er_CD3", "HLA-DR", "CD8"]
    paths = [first, tube(fcs("Er170Di=CD3|Yb174Di=HLA-DR|Nd146Di=CD8a"), "b.fcs")]
    with pytest.raises(InputError, match=r"CD8 or CD8a.*`join='detector'`"):
        read(paths, cofactor=0)
    np.testing.assert_array_equal(read(paths, cofactor=0, join="detector").X, both)
    np.testing.assert_array_equal(read(paths, cofactor=0, join="inner").X, both[:, :2])


def test_a_marker_that_a_tube_lacks_is_never_filled_with_zeros(tube):
    paths = [tube(fcs("A|B|C", EVENTS[:, :3].round())), tube(fcs("A|B"), "b.fcs")]
    assert list(read(paths, cofactor=0).var_names) == ["A", "B"]
    with pytest.raises(InputError, match="zeros cannot stand for"):
        read(paths, cofactor=0, join="outer")


def test_the_reported_files(shared_data):
    def reported(name, **options):
        adata = read(shared_data / "reports" / name, cofactor=0, **options)
        assert (adata.n_obs, list(adata.var_names)) == (
            300,
            [f"Marker{letter}" for letter in "ABCD"],
        )
        return adata

    assert reported("fcs_offset_by_one.fcs").X[[0, -1]].tolist() == [
        [3953, 112, 112, 4608],
        [2905, 202, 97, 3285],
    ]
    assert list(reported("fcs_time_and_width.fcs").obs)[:6] == [
        "HDR-T",
        "FSC-A",
        "SSC-A",
        "V2-W",
        "Y2-W",
        "B1-W",
    ]
    assert reported("fcs_two_data_sets.lmd").X[0].tolist() == [51264, 36480, 1264, 1840]
    assert reported("fcs_two_data_sets.lmd", data_set=1).X[0].tolist() == [50, 35, 1, 1]


def written_and_read(adata, path, **options):
    adata.obsm["X_tsne"] = np.zeros((adata.n_obs, 2))
    write(path, adata)
    return read(path, **options)


def test_floats_are_linear_whatever_the_amplifier_was(tube, tmp_path):
    adata = read(tube(fcs("A|B", **{"$P1E": "4.07918,1", "$P2E": "4,0"})), cofactor=0)
    np.testing.assert_array_equal(adata.X, EVENTS[:, :2])
    again = written_and_read(adata, tmp_path / "out.fcs", cofactor=0)
    np.testing.assert_array_equal(again.X, EVENTS[:, :2])


def test_of_mixed_types_only_integers_are_logarithmic_and_then_have_no_gain(tube):
    events = np.rec.fromarrays(WHOLE[:, :2].T, [("", "<f4"), ("", "<u4")])
    keywords = {"$P1E": "4,1", "$P2E": "4,1", "$P2R": 8192, "$P2G": 5, "$P2DATATYPE": "I"}
    adata = read(tube(fcs("A|B", events, "3.2", **keywords)), cofactor=0)
    expected = np.column_stack([WHOLE[:, 0], 10 ** (4 * WHOLE[:, 1] / 8192)])
    np.testing.assert_allclose(adata.X, expected, rtol=1e-6)


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("bits", [(24, 24, 24), (24, 8, 16), (32, 24, 48)])
def test_integers_of_any_whole_bytes(tube, tmp_path, order, bits):
    tops = [2 ** min(size, 24) for size in bits]
    events = np.random.default_rng(0).integers(0, tops, (50, 3))
    ranges = {f"$P{at}R": top for at, top in enumerate(tops, 1)}
    adata = read(tube(integers("A|B|C", events, bits, order, **ranges)), cofactor=0)
    np.testing.assert_array_equal(adata.X, events)
    again = written_and_read(adata, tmp_path / "out.fcs", cofactor=0)
    np.testing.assert_array_equal(again.X, events)


@pytest.mark.parametrize(
    ("channels", "amplifier", "stain"),
    [
        ("FL1-H=CD4|FL2-H=CD8|FL2-A", "4,0", "FL2-H"),
        ("FL1-H=CD4|FL2-H=CD8|FL2-A=FL2-Area", "0,0", "FL2-H"),
        ("FL1-H|FL2-H|FL2-A", "4,0", "FL2-H"),
        ("FL1-H=CD4|FL2-H=CD8|FL2-A=CD8", "4,0", "FL2-H"),
        ("FL1-H=BrdU|FL2-H=FL2-Height|FL2-A=DNA", "4,0", "FL2-A"),
        ("FL1-H|FL2-H=FL2-Height|FL2-A", "0,0", "FL2-A"),
    ],
)
def test_the_labelled_or_else_the_logarithmic_reading_is_the_stain(
    tube, tmp_path, channels, amplifier, stain
):
    content = integers(channels, WHOLE[:, :3], [16] * 3, **{"$P2E": amplifier, "$P2R": 8192})
    adata = read(tube(content), cofactor=0)
    assert list(adata.var["channel"]) == ["FL1-H", stain]
    again = written_and_read(adata, tmp_path / "out.fcs", cofactor=0)
    np.testing.assert_allclose(again.X, adata.X, rtol=1e-6)


S8 = [f"UV{at} ({360 + 15 * at})-A" for at in range(1, 10)] + ["ImgB1 (535)-A"]
AURORA = [f"{laser}{at}-A" for laser in ("V", "YG") for at in range(1, 6)]
RAW_DETECTORS = {
    "FACSDiscover": S8,
    "Aurora": AURORA,
    "ID7000": [f"{laser}CH{at}-A" for laser in (405, 488) for at in range(8, 13)],
    "FACSymphony": [f"B{500 + 30 * at}-A" for at in range(10)],
}


@pytest.mark.parametrize("maker", RAW_DETECTORS)
@pytest.mark.parametrize("unmixed", ["V500-A=CD4|PE-A=CD8", "BV421-A|PE-A"])
def test_unmixed_channels_come_before_raw_detectors(tube, maker, unmixed):
    raw = RAW_DETECTORS[maker]
    spectra = np.zeros((10, 10))  # as BD keeps them: they are no spillover
    spectra[:, :2] = 0.5
    keyword = ",".join(["10", *raw, *map(str, spectra.ravel())])
    adata = read(tube(fcs("|".join(["FSC-A", *raw, unmixed]), SPILL=keyword)), cofactor=0)
    np.testing.assert_array_equal(adata.X, EVENTS[:, 11:13])
    exported = read(tube(fcs(unmixed, SPILL=keyword)), cofactor=0)
    np.testing.assert_array_equal(exported.X, EVENTS[:, :2])
    assert list(read(tube(fcs("|".join(["FSC-A", *raw]))), cofactor=0).var_names) == raw


def test_detectors_stay_unless_something_was_unmixed_from_them(tube):
    labelled = [f"B{at}-A=CD{at}" for at in range(1, 10)]
    assert read(tube(fcs("|".join([*labelled, "V1-A", "PE-A"]))), cofactor=0).n_vars == 11
    assert read(tube(fcs("V450-A|V500-A|FITC-A")), cofactor=0).n_vars == 3
    types = {"$P1TYPE": "Raw_Fluorescence", "$P2TYPE": "Raw Fluorescence"}
    assert read(tube(fcs("A|B|C", **types)), cofactor=0).n_vars == 3
    types["$P3TYPE"] = "Unmixed Fluorescence"
    assert list(read(tube(fcs("A|B|C", **types)), cofactor=0).var_names) == ["C"]


NO_MARKERS = (
    "Viability|Live/Dead|LIVE DEAD Blue|LiveDead|L/D APC-Cy7|LD|L_D-A|Zombie NIR|ZombieAqua|FVS700|"
    "Ghost Dye Red 780|FVD eFluor780|7-AAD|DAPI|PI|Sytox Blue|ViaDye Red|Viability-A|Dead cells|"
    "CD45BC1|CD45_BC2|BC 3|Barcode|CD45 barcode A"
)
LIKE_THEM = (
    "BCL2|Bcl-6|BCMA|DNAM1|LDLR|PI3K|PI16|CD25 BC96|ABC1|Dump|Live/Dead + CD14|VIVID / CD19|"
    "Viability/Dump|Zombie B220|L/D Ly6G|LD F4/80|CD45|Annexin V|pIgR|Livin"
)


@pytest.mark.parametrize("label", [*NO_MARKERS.split("|"), *LIKE_THEM.split("|")])
def test_viability_and_barcodes_go_to_obs_and_markers_like_them_stay(tube, label):
    expected = 3 if label in LIKE_THEM.split("|") else 2
    path = tube(fcs(f"FSC-A|DAPI-A=CD3|PE-A=CD4|APC-A={label}|APC-H={label}|APC-W={label}"))
    adata = read(path, cofactor=150)
    assert adata.n_vars == expected and "markers_in_obs" not in adata.uns
    assert read(path, cofactor=150, columns="APC-A").n_vars == 1
    for header in (f"FSC-A,PE-A :: CD3,FITC-A :: CD4,Comp-APC-A :: {label}", f"CD3,CD4,{label}"):
        table = pd.DataFrame(EVENTS[:, : header.count(",") + 1], columns=header.split(","))
        assert (
            read(tube(table.to_csv(index=False).encode(), "a.csv"), cofactor=5).n_vars == expected
        )


@pytest.mark.parametrize(
    ("channels", "markers"),
    [
        ("A-A=CD45|B-A=CD45|C-A=CD45|D-A=CD3", ["CD3"]),
        ("PE-A|DAPI-A|Zombie NIR-A", ["PE-A", "DAPI-A"]),
        ("PE-A=CD3|FITC-A=CD4|DAPI-A", ["CD3", "CD4"]),
        ("FSC-A|PE-A=PI", ["PI"]),
    ],
)
def test_the_rest_of_the_panel_tells_what_a_stain_is_for(tube, channels, markers):
    assert list(read(tube(fcs(channels)), cofactor=0).var_names) == markers


DYES = "FL3-A|FL1-A|FL2-A"
INSTRUMENT = {"$CYT": "LSRII"}
FLOWCORE = INSTRUMENT | {"FCSversion": 3, "transformation": "applied"}


def stained(level, n_events=3000):
    noise = np.random.default_rng(level).normal(0, 150, (n_events, 3))
    return level * np.eye(3)[np.arange(n_events) % 3] + noise


@pytest.mark.parametrize("keywords", [{}, INSTRUMENT, FLOWCORE])
@pytest.mark.parametrize("matrix", [SPILL, np.eye(3)], ids=["raw", "compensated"])
def test_dim_tubes_follow_the_bright_one_in_any_order(tube, keywords, matrix):
    tubes = {
        tube(fcs(DYES, true @ matrix, **spillover(), **keywords), f"{level}.fcs"): true
        for level, true in ((0, stained(0)), (500, stained(500)), (20_000, stained(20_000)))
    }
    for n_jobs, paths in enumerate(permutations(tubes), 1):
        adata = read(paths, cofactor=0, n_jobs=n_jobs)
        np.testing.assert_allclose(adata.X, np.vstack([tubes[path] for path in paths]), atol=0.01)
        assert ("compensation" in adata.uns) == (matrix is SPILL)


def test_a_matrix_is_shared_in_any_order_of_channels_and_digits(tube):
    bright = tube(fcs(DYES, stained(20_000), **spillover(), **INSTRUMENT))
    keyword = spillover(SPILL[::-1, ::-1] + 1e-9, "FL2-A,FL1-A,FL3-A")
    dim = tube(fcs(DYES, stained(0), **keyword, **INSTRUMENT), "b.fcs")
    np.testing.assert_allclose(read([bright, dim], cofactor=0).X[3000:], stained(0), atol=0.01)


def test_a_dim_tube_is_compensated_only_if_it_is_as_an_instrument_left_it(tube, tmp_path):
    values = stained(0) @ SPILL
    adata = read(tube(fcs(DYES, values, **spillover(), **INSTRUMENT)), cofactor=0)
    np.testing.assert_allclose(adata.X, stained(0), atol=0.01)
    again = written_and_read(adata, tmp_path / "out.fcs", cofactor=0)
    np.testing.assert_array_equal(again.X, adata.X)
    bright = tube(fcs(DYES, stained(20_000) @ SPILL, **spillover(), **INSTRUMENT), "b.fcs")
    for keywords in (FLOWCORE, INSTRUMENT | {"$ORIGINALITY": "DataModified"}):
        path = tube(fcs(DYES, values, **spillover(), **keywords))
        for paths in (path, [path, bright]):
            with pytest.raises(InputError, match=r"do not show.*`compensate=True`.*=False`"):
                read(paths, cofactor=0)
        adata = read(path, cofactor=0, compensate=True)
        np.testing.assert_allclose(adata.X, stained(0), atol=0.01)
        with pytest.raises(InputError, match="do not show"):
            written_and_read(adata, tmp_path / "out.fcs", cofactor=0)
    with pytest.raises(InputError, match="do not show"):
        read(tube(fcs(DYES, values, **spillover())), cofactor=0)


def test_raw_and_compensated_tubes_are_mixed_only_if_their_keywords_part_them(tube, tmp_path):
    true = stained(20_000)
    raw = tube(fcs(DYES, true @ SPILL, **spillover(), **INSTRUMENT))
    alike = tube(fcs(DYES, true, **spillover(), **INSTRUMENT), "b.fcs")
    with pytest.raises(InputError, match=r"seem compensated \(.*b.fcs\).*do not \(.*a.fcs\)"):
        read([raw, alike], cofactor=0)
    adata = read([raw, tube(fcs(DYES, true, **spillover(), **FLOWCORE), "b.fcs")], cofactor=0)
    np.testing.assert_allclose(adata.X, np.vstack([true, true]), atol=0.01)
    with pytest.raises(InputError, match="the program that saved them"):
        written_and_read(adata, tmp_path / "out.fcs")


def test_a_mark_in_a_channel_that_is_set_aside_is_not_spread(tube):
    events = EVENTS[:, :2].copy()
    events[4, 1] = 3e38
    with pytest.raises(InputError, match=r"'Viability' holds 3e\+38.*`compensate=False`"):
        read(tube(fcs("A|B=Viability", events, SPILL="2,A,B,1,0.1,0.2,1")), cofactor=150)


@pytest.mark.parametrize("choice", [{"columns": "CD3"}, {"exclude_columns": ["CD4*", "CD8"]}])
@pytest.mark.parametrize(
    "cofactor", [150, 0, {"CD4/CD5": 20, "FL3-A": 0, "*": 150}, {"CD*": 5, "CD8": 50}]
)
def test_a_marker_that_is_left_out_has_the_values_that_it_would_have_in_x(
    tube, tmp_path, choice, cofactor
):
    path = tube(fcs(PANEL.replace("CD4", "CD4/CD5"), MIXED, **spillover()))
    adata = read(path, cofactor=cofactor, **choice)
    assert adata.uns["markers_in_obs"] == ["CD4_CD5", "CD8"]
    whole = read(path, cofactor=cofactor)
    np.testing.assert_allclose(adata.obs[["CD4_CD5", "CD8"]], whole.X[:, 1:], rtol=1e-6)
    np.testing.assert_array_equal(adata.obs["FSC-A"], EVENTS[:, 0])
    stored = written_and_read(adata, tmp_path / "out.fcs", cofactor=0, compensate=False)
    np.testing.assert_array_equal(stored.X, MIXED[:, 1:].astype(np.float32))


@pytest.mark.parametrize("cofactor", [[5], {"CD3": 5}])
def test_a_marker_without_a_cofactor_is_not_passed_off_as_transformed(tube, cofactor):
    adata = read(tube(fcs(PANEL)), cofactor=cofactor, columns="CD3")
    np.testing.assert_array_equal(adata.obs["CD4"], EVENTS[:, 2])
    assert "markers_in_obs" not in adata.uns
    assert any("Not transformed" in note for note in adata.uns["inputs"]["notes"])


@pytest.mark.parametrize("ending", ["h5ad", "zarr"])
def test_markers_in_obs_outlast_joining_and_saving(tube, tmp_path, ending):
    paths = [
        tube(fcs("Er170Di=CD3|Yb172Di=pS6|Nd145Di=CD4|Ir191Di=DNA1")),
        tube(fcs("Er170Di=CD3|Yb172Di=172Yb_pS6|Ir191Di=DNA1"), "b.fcs"),
    ]
    sheet = tube(b"sample,pS6\na,high\nb,low\n", "sheet.csv")
    expected = np.arcsinh(np.tile(EVENTS[:, 1], 2) / 5)
    out = tmp_path / f"out.{ending}"
    write(out, read(paths, cofactor=5, columns="CD3", samples=sheet))
    write(other := tmp_path / f"other.{ending}", read(out))
    saved = getattr(anndata, f"read_{ending}")(out)
    for adata in (saved, read([out, other])):
        assert list(adata.uns["markers_in_obs"]) == ["pS6"]
        np.testing.assert_allclose(adata.obs["pS6"][:100], expected, rtol=1e-6)


def test_a_table_from_flowjo_is_read_as_its_tube(tube):
    titles = [
        "FSC-A",
        "PE-A :: CD3",
        "Comp-PE-A :: CD3",
        "Comp-APC-A :: CD4",
        "APC-W :: CD4",
        "Comp-FITC-A :: pS6",
        "Comp-Zombie NIR-A",
        "Time",
    ]
    table = pd.DataFrame(EVENTS[:, :8], columns=titles)
    path = tube(table.to_csv(index=False).encode(), "a.csv")
    adata = read(path, cofactor=150, exclude_columns="*pS6")
    assert list(adata.var_names) == titles[2:4]
    assert adata.uns["markers_in_obs"] == [titles[5]]
    np.testing.assert_allclose(adata.obs[titles[5]], np.arcsinh(EVENTS[:, 5] / 150), rtol=1e-6)


def test_of_a_tables_other_columns_only_markers_are_transformed(tube):
    table = pd.DataFrame(EVENTS[:, :3], columns=["CD3", "CD4", "pS6"])
    table = table.assign(dose=np.arange(50) % 3 * 10, gaps=table["pS6"].mask(table.index == 7))
    path = tube(table.to_csv(index=False).encode(), "a.csv")
    adata = read(path, cofactor=5, columns="CD*")
    assert adata.uns["markers_in_obs"] == ["pS6"]
    np.testing.assert_allclose(adata.obs["pS6"], np.arcsinh(EVENTS[:, 2] / 5), rtol=1e-6)
    np.testing.assert_array_equal(adata.obs["dose"], table["dose"])
    assert "markers_in_obs" not in read(path, columns="CD*").uns

    paths = [path, tube(table.assign(pS6=1).to_csv(index=False).encode(), "b.csv")]
    with pytest.raises(InputError, match=r"'pS6' seems to be a marker.*`cofactor`"):
        read(paths, cofactor=5, columns="CD*")
    adata = read(paths, cofactor={"pS6": 5, "*": 5}, columns="CD*")
    np.testing.assert_allclose(adata.obs["pS6"][50:], np.arcsinh(1 / 5), rtol=1e-6)
