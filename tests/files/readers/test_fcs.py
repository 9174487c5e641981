"""FCS files as the makers write them: their channels, their faults, compensation and cofactors."""

import numpy as np
import pytest

from scale_tsne import read
from scale_tsne._errors import InputError, TSNEWarning
from scale_tsne._options.reading import ReadOptions

pytest.importorskip("flowio")
EVENTS = np.random.default_rng(0).uniform(1, 5000, (50, 24)).astype(np.float32)


def fcs(channels, events=None, version="3.1", more=False, end=0, header_shift=0, **keywords):
    """The bytes of one data set. A channel is "detector" or "detector=marker"."""
    channels = [channel.partition("=") for channel in channels.split("|")]
    data = (EVENTS[:, : len(channels)] if events is None else events).astype("<f4").tobytes()
    first, last = 4096, 4095 + len(data) + end
    text = {"$BEGINDATA": first, "$ENDDATA": last, "$BYTEORD": "1,2,3,4", "$DATATYPE": "F", "$MODE": "L"}
    text |= {"$NEXTDATA": more * (first + len(data)), "$PAR": len(channels), "$TOT": len(data) // 4 // len(channels)}
    for at, (name, _, marker) in enumerate(channels, 1):
        text |= {f"$P{at}N": name, f"$P{at}B": 32, f"$P{at}E": "0,0", f"$P{at}R": 262144}
        text |= {f"$P{at}S": marker} if marker else {}
    text = "|" + "".join(f"{key}|{value}|" for key, value in (text | keywords).items())
    header = f"FCS{version}    " + "".join(f"{at:8}" for at in (58, 57 + len(text), first, last + header_shift, 0, 0))
    return (header + text).encode().ljust(first) + data


@pytest.fixture
def tube(tmp_path):
    def save(content, name="a.fcs"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


MAKERS = {
    "BD Diva": "FSC-A|FSC-H|SSC-W|FITC-A=CD3|FITC-H=CD3|FITC-W=CD3|PE-A=CD4|Time",
    "BD Calibur": "FSC-H=FSC-Height|SSC-H|FL1-H=CD3|FL2-H=CD4|FL2-A|FL2-W|Time=Time (51.20 sec.)",
    "BD Discover": "LightLoss (Violet)-A|SSC (Imaging)-A|B1 (500)-A=CD3|B1 (500)-T|B2-A=CD4|B2-H|Size (FSC)|Sorted",
    "Beckman Navios": "FS INT LIN|SS PEAK LIN|FS TOF LIN|FL1 INT LOG=CD3|FL1 PEAK LOG|FL2 INT LOG=CD4|TIME",
    "Beckman CytoFLEX": "FSC-A|FL1-H=CD3-H|FL1-A=CD3|FL2-A=CD4|FL5-A=Violet SSC-A|VSSC1-Width|FSC-Width|Time",
    "Beckman Astrios": "488-FSC1-Area|488-SSC-Height|488-513/26-Area=CD3|488-513/26-Height|FL2-Area=CD4|TimeMSW",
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
    np.testing.assert_array_equal(adata.X, EVENTS[:, [detectors.index(name) for name in adata.var["channel"]]])
    assert len(adata.obs.columns) == len(detectors) - 2 + 2  # with the event's number and checksum
    assert not any(
        name.endswith(("-W", "Height")) or (name.endswith("-H") and name != "FL1-H") for name in adata.var["channel"]
    )


@pytest.mark.parametrize(
    "fault", [{"end": 1}, {"header_shift": 1}, {"header_shift": -12}, {"end": -12, "header_shift": 12}]
)
def test_a_wrong_end_of_the_data_is_overcome(tube, fault):
    np.testing.assert_array_equal(read(tube(fcs("A|B|C", **fault)), cofactor=0).X, EVENTS[:, :3])


def test_a_damaged_file_gets_no_advice_from_the_library(tube):
    for content in (fcs("A|B|C", end=-2), fcs("A|B|C")[:-40], fcs("A|B|C")[:90], fcs("A|B", **{"$BYTEORD": "3,4,1,2"})):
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
    with pytest.warns(TSNEWarning, match="Data set 1 of 2"):
        assert read(tube(fcs("A|B", more=True) + fcs("A|B", EVENTS[:9, :2])), cofactor=0).n_obs == 50


def test_a_mark_for_a_missing_value_is_named_before_arcsinh_hides_it(tube):
    events = EVENTS[:, :2].copy()
    events[4, 1] = 3e38
    with pytest.warns(TSNEWarning, match=r"Column 'B' holds 3e\+38 for '4'"):
        read(tube(fcs("A|B", events)), cofactor=150)


SPILL = np.array([[1, 0.2, 0.01], [0.05, 1, 0.3], [0, 0.1, 1]])
PANEL = "FSC-A|FL1-A=CD3|FL2-A=CD4|FL3-A=CD8"


def spillover(matrix=SPILL, channels="FL3-A,FL1-A,FL2-A"):
    return {"$SPILLOVER": f"3,{channels}," + ",".join(map(str, matrix.ravel()))}


def test_compensation_recovers_what_was_mixed(tube):
    mixed = EVENTS[:, :4].astype(float)
    mixed[:, [3, 1, 2]] = mixed[:, [3, 1, 2]] @ SPILL
    for channels in ("FL3-A,FL1-A,FL2-A", "4,2,3"):
        path = tube(fcs(PANEL, mixed, **spillover(channels=channels)))
        np.testing.assert_allclose(read(path, cofactor=0, compensate=True).X, EVENTS[:, 1:4], atol=0.002)
    np.testing.assert_allclose(read(path, cofactor=0, compensate=True, columns="CD4").X, EVENTS[:, [2]], atol=0.002)
    with pytest.warns(TSNEWarning, match="`compensate=True`"):
        np.testing.assert_allclose(read(path, cofactor=0).X, mixed[:, 1:], rtol=1e-6)
    np.testing.assert_allclose(read(path, cofactor=0, compensate=False).X, mixed[:, 1:], rtol=1e-6)
    read(tube(fcs(PANEL, **spillover(np.eye(3)))), cofactor=0)  # changes nothing, so there is no warning


@pytest.mark.slow
def test_compensation_agrees_with_flowkit(tube):
    flowkit = pytest.importorskip("flowkit")
    path = tube(fcs(PANEL, **spillover(channels="FL1-A,FL2-A,FL3-A"), **{"$P3G": 2}))
    sample = flowkit.Sample(str(path))
    sample.apply_compensation(sample.metadata["spillover"])
    np.testing.assert_allclose(read(path, cofactor=0, compensate=True).X, sample.get_events("comp")[:, 1:], rtol=1e-6)


def test_compensation_that_cannot_be_done_is_refused(tube):
    cases = {"no spillover": {}, "singular": spillover(np.ones((3, 3))), r"lacks \(X\)": spillover(channels="X,2,3")}
    for message, keywords in cases.items():
        with pytest.raises(InputError, match=message):
            read(tube(fcs(PANEL, **keywords)), cofactor=5, compensate=True)


def test_a_cofactor_for_each_channel(tube):
    path, expected = tube(fcs(PANEL)), np.arcsinh(EVENTS[:, 1:4] / [500, 150, 5])
    for cofactor in ({"CD3": 500, "*": 150, "FL3-A": 5}, [500, 150, 5], "CD3=500,CD8=5,150", np.array([500, 150, 5])):
        np.testing.assert_allclose(read(path, cofactor=cofactor).X, expected, rtol=1e-6)
    np.testing.assert_array_equal(read(path, cofactor={"CD*": 5, "CD4": 0}).X[:, 1], EVENTS[:, 2])
    cases = {"no value for CD4, CD8": {"CD3": 5}, "Did you mean 'CD3'": {"CD33": 5}, "2 values for 3": [5, 5]}
    for message, cofactor in (cases | {"greater than or equal to 0": {"CD3": -5}}).items():
        with pytest.raises(InputError, match=message):
            read(path, cofactor=cofactor)
    assert ReadOptions(cofactor=("150",)).cofactor == 150


def test_tubes_are_stacked_by_marker_with_one_warning(tube, tmp_path):
    tube(fcs(PANEL, **spillover()), "a.fcs")
    tube(fcs("FSC-A|FL1-A=CD8|FL2-A=CD4|FL3-A=CD3", **spillover()), "b.fcs")
    with pytest.warns(TSNEWarning, match="The file's spillover") as caught:
        adata = read(tmp_path / "*.fcs", cofactor=5)
    assert len(caught) == 1
    np.testing.assert_allclose(adata.X, np.arcsinh(np.vstack([EVENTS[:, 1:4], EVENTS[:, 3:0:-1]]) / 5), rtol=1e-6)
    assert (list(adata.obs["event"]), adata.uns["inputs"]["sample"]) == (2 * list(range(50)), ["a", "b"])


def test_the_reported_files(shared_data):
    def reported(name, **options):
        adata = read(shared_data / "reports" / name, cofactor=0, **options)
        assert (adata.n_obs, list(adata.var_names)) == (300, [f"Marker{letter}" for letter in "ABCD"])
        return adata

    assert reported("fcs_offset_by_one.fcs").X[[0, -1]].tolist() == [[3953, 112, 112, 4608], [2905, 202, 97, 3285]]
    assert list(reported("fcs_time_and_width.fcs").obs)[:6] == ["HDR-T", "FSC-A", "SSC-A", "V2-W", "Y2-W", "B1-W"]
    assert reported("fcs_two_data_sets.lmd").X[0].tolist() == [51264, 36480, 1264, 1840]
    assert reported("fcs_two_data_sets.lmd", data_set=1).X[0].tolist() == [50, 35, 1, 1]
