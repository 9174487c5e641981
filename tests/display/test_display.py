"""The displays, fed with events on a clock that the test moves."""

import base64
import io
import os
import re
import subprocess
import sys
import time
from types import SimpleNamespace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from scale_tsne._display.progress import live_view as widget
from scale_tsne._display.progress import markup, notebook, stages
from scale_tsne._display.progress.display import open_display
from scale_tsne._display.progress.log import LogListener
from scale_tsne._display.progress.terminal import TerminalDisplay
from scale_tsne._engine.jit.compiling import COMPILING
from scale_tsne._engine.runtime.events import Event
from scale_tsne._engine.storage.checkpoint import Checkpoint
from scale_tsne._errors import InputError, TSNEWarning

RECORD = {"n_iter": 350, "stopped_early": False, "kl_divergence": 1.234, "search_recall": 0.971}
SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def clock(monkeypatch):
    time = SimpleNamespace(now=0.0)
    monkeypatch.setattr(stages, "monotonic", lambda: time.now)
    return time


@pytest.fixture
def outputs(monkeypatch):
    """The outputs of a notebook's cell, each as it stands now."""
    shown = []

    def display(bundle, **_):
        index = len(shown)
        shown.append(bundle)
        return SimpleNamespace(update=lambda bundle, **_: shown.__setitem__(index, bundle))

    monkeypatch.setattr("scale_tsne._display.progress.display._in_notebook", lambda: True)
    monkeypatch.setattr(notebook, "display", display)
    return shown


def cells(n_cells):
    labels = pd.Categorical.from_codes(np.arange(n_cells) % 2, [SCRIPT, "T"])
    return SimpleNamespace(
        n_obs=n_cells, obs=pd.DataFrame({"type": labels}), uns={"type_colors": ["red", "blue"]}
    )


def scattered(rows):
    return np.random.default_rng(0).normal(size=(len(rows), 2))


@pytest.mark.parametrize("opening", [0, 490])
def test_time_left_ignores_compiling_and_the_jump_to_a_checkpoint(clock, opening):
    tracker = stages.Stages()
    for clock.now, done in [(0, opening), (60, 500), (61, 510), (62, 520), (62, 520)]:
        tracker.update(Event("layout", done, 1520))
    assert tracker.current.timing == "1 min 40 s left"
    clock.now = 3725
    tracker.update(Event("layout", 1520, 1520))
    assert tracker.current.timing == "1 h 2 min"
    tracker.update(Event("layout", 0, 10))
    assert (tracker.current.percent, tracker.current.timing) == (0, "")


def test_time_left_in_a_search_ignores_the_making_of_its_buckets(clock):
    tracker, said = stages.Stages(), []
    for clock.now, done in [(0, 0), (200, 3), (400, 5), (600, 20), (610, 30), (620, 40)]:
        tracker.update(Event("neighbors", done, 100))
        said.append(tracker.current.timing)
    assert said == [""] * 5 + ["1 min 0 s left"]


def test_the_summary_tells_an_early_end_and_leaves_out_what_is_unknown(clock):
    tracker = stages.Stages()
    clock.now = 6.2
    whole = tracker.summary(np.zeros((1200, 2)), RECORD)
    assert whole == "t-SNE of 1,200 cells in 6.2 s, 350 steps, KL 1.23, search recall 0.97"
    early = tracker.summary(
        np.zeros((9, 3)), RECORD | {"stopped_early": True, "search_recall": np.nan}
    )
    assert early == "3-D t-SNE of 9 cells in 6.2 s, ended early after 350 steps, KL 1.23"


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (0, "continued from a checkpoint, 350 steps"),
        (300, "continued from a checkpoint at step 300, 50 more steps"),
    ],
)
def test_the_summary_counts_only_the_steps_since_a_checkpoint(clock, step, said):
    line = stages.Stages().summary(np.zeros((9, 2)), RECORD | {"continued_from_step": step})
    assert line == f"t-SNE of 9 cells in 0.0 s, {said}, KL 1.23, search recall 0.97"


def test_the_log_has_few_timed_plain_lines(clock):
    stream = io.StringIO()
    log = LogListener(stream)
    for done in [*range(801), 800, 800]:
        clock.now = done / 8
        log(
            Event(
                "neighbors",
                done,
                800,
                note="a\x1b[31m\nb",
                workers=3,
                dashboard="http://127.0.0.1:8787/status",
            )
        )
    lines = stream.getvalue().splitlines()
    assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", line) for line in lines)
    assert [line[20:] for line in lines] == [
        "Dask dashboard: http://127.0.0.1:8787/status",
        r"Neighbours: 0%, a\x1b[31m\nb, workers: 3",
        r"Neighbours: 30%, 1 min 10 s left, a\x1b[31m\nb, workers: 3",
        r"Neighbours: 60%, 40 s left, a\x1b[31m\nb, workers: 3",
        r"Neighbours: 90%, 10 s left, a\x1b[31m\nb, workers: 3",
        "Neighbours: done in 1 min 40 s",
    ]


@pytest.mark.parametrize(("progress", "lines"), [(None, 0), (False, 0), (True, 3)])
def test_without_a_terminal_only_true_speaks(progress, lines, capsys):
    with open_display(progress) as display:
        assert not display(Event("layout", 0, 9))
        assert not display(Event("layout", 9, 9))
        display.finish(np.zeros((5, 2)), RECORD)
    out, err = capsys.readouterr()
    assert (out, len(err.splitlines())) == ("", lines)


def test_a_function_gets_every_event_and_its_answer_counts(outputs):
    with open_display(lambda event: event.done == 2) as display:
        assert [display(Event("layout", done, 9)) for done in range(3)] == [False, False, True]
    assert outputs == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"progress": "yes"}, "None, True, False or a function"),
        ({"progress": False, "color": "typo"}, "Did you mean 'type'"),
        ({"progress": None, "color": ["type"]}, "one column of obs or one gene"),
    ],
)
def test_bad_arguments_are_refused_before_the_work(options, message):
    with (
        pytest.raises(InputError, match=message),
        open_display(adata=ad.AnnData(obs={"type": ["a"]}), **options),
    ):
        pytest.fail("the work began")


@pytest.mark.parametrize(
    "ending", ["display.finish(np.zeros((5, 2)), {})", "raise KeyboardInterrupt"]
)
@pytest.mark.slow
def test_bars_in_a_real_terminal(ending):
    pty = pytest.importorskip("pty")
    script = f"""
import numpy as np
from scale_tsne._display.progress.display import open_display
from scale_tsne._engine.runtime.events import Event
with open_display(None) as display:
    for done in 0, 30, 50:
        display(Event("neighbors", done, 100, note="[/red]"))
    print("data")
    {ending}
"""
    ours, theirs = pty.openpty()
    settings = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=theirs, env=settings
    )
    os.close(theirs)
    screen = b""
    with (
        os.fdopen(ours, "rb", buffering=0) as terminal,
        pytest.raises((OSError, StopIteration)),
    ):  # how a terminal ends
        while True:
            screen += next(terminal)
    assert process.communicate(timeout=60)[0] == b"data\n"
    assert re.search(rb"Neighbours.*50%.* s left, \[/red\]", screen)
    assert screen.rindex(b"\x1b[?25h") > screen.rindex(b"\x1b[?25l")  # the cursor is back
    assert (b"KeyboardInterrupt" if "raise" in ending else b"t-SNE of 5 cells") in screen


def test_the_terminal_moves_without_events(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    display, deadline = TerminalDisplay(), time.monotonic() + 60
    display(Event("layout", 0, 9, note=COMPILING))
    try:
        while len(set(re.findall(rf"\r\x1b\[2K([^\r]*{COMPILING})", screen.getvalue()))) < 3:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    finally:
        display.close(None)


def test_the_widget_is_updated_at_a_limited_rate_whatever_the_cells(outputs, clock, monkeypatch):
    import ipywidgets

    sent = []
    monkeypatch.setattr(
        ipywidgets.Widget, "_send", lambda _, message, buffers=None: sent.append((message, buffers))
    )
    monkeypatch.setattr(ipywidgets.Widget, "_should_send_property", lambda *_: True)

    def traffic(n_cells):
        asked = []

        def positions(rows):
            asked.append(rows)
            return scattered(rows) ** (1 + len(asked) % 2)

        sent.clear()
        with open_display(None, cells(n_cells), "type") as display:
            for step in range(1024):
                clock.now += 1 / 256
                display(Event("layout", step, 1024, kl=1 / (1 + step), positions=positions))
        assert len(asked) == 8 and all(
            len(rows) == 30_000 and (rows == asked[0]).all() for rows in asked
        )
        return len(sent), sum(
            len(str(message)) + sum(map(len, buffers)) for message, buffers in sent
        )

    few, many = traffic(30_000), traffic(3_000_000)
    assert 8 < few[0] == many[0] < 50
    assert many[1] < min(1.1 * few[1], 4 * 250_000)


def test_slow_updates_come_less_often(clock):
    pace, shown = stages.Pace(0.5, share=0.01), 0
    while clock.now < 100:
        clock.now += 0.005
        if pace.due():
            clock.now, shown = clock.now + 0.015, shown + 1
            pace.rest()
    assert shown * 0.015 == pytest.approx(1.0, rel=0.05)


@pytest.mark.parametrize("axes", [2, 3])
def test_a_finished_run_leaves_a_picture_and_a_line(outputs, axes):
    with open_display(None, cells(100), "type") as display:
        display(Event("layout", 0, 9))
        assert "application/vnd.jupyter.widget-view+json" in outputs[0]
        display.finish(np.random.default_rng(0).normal(size=(100, axes)), RECORD)
    picture, caption = outputs
    image = Image.open(io.BytesIO(base64.b64decode(picture["image/png"]))).convert("RGB")
    assert {shade for _, shade in image.getcolors()} == {(255, 255, 255), (255, 0, 0), (0, 0, 255)}
    assert re.fullmatch(
        r".*t-SNE of 100 cells in .*, 350 steps, KL 1.23, search recall 0.97", caption["text/plain"]
    )
    assert "&lt;script&gt;" in caption["text/html"] and "<script" not in caption["text/html"]
    reloaded = widget._ended[-1]  # all that a page sees which was reloaded during the run
    assert bytes(reloaded.picture.value) == base64.b64decode(picture["image/png"])
    assert "t-SNE of 100 cells" in reloaded.bars.value


def test_only_the_last_runs_keep_their_widgets(outputs):
    from ipywidgets.widgets.widget import _instances

    counts = []
    for _ in range(13):
        with open_display(None) as display:
            display(Event("layout", 0, 9))
        counts.append(len(_instances))
    assert counts[-1] == counts[-3]


def test_a_gene_colours_the_live_picture(outputs):
    counts = np.hstack([[[0], [9], [0]], np.random.default_rng(0).poisson(1, (3, 59))])
    adata = ad.AnnData(counts, var=pd.DataFrame(index=["A", *map(str, range(59))]))
    with open_display(None, adata, "A") as display:
        display.finish(np.eye(3)[:, :2], RECORD)
    image = Image.open(io.BytesIO(base64.b64decode(outputs[0]["image/png"]))).convert("RGB")
    assert {shade for _, shade in image.getcolors()} == {
        (255, 255, 255),
        (68, 1, 84),
        (253, 231, 37),
    }
    assert "normalised counts" in outputs[1]["text/html"]


def test_an_interrupt_says_what_was_kept(outputs, tmp_path):
    def said(checkpoint):
        with pytest.raises(KeyboardInterrupt), open_display(None, checkpoint=checkpoint) as display:
            display(Event("layout", 3, 10))
            raise KeyboardInterrupt
        return outputs[-1]["text/plain"].removeprefix("Interrupted. The object is unchanged. ")

    assert said(None) == "Nothing was kept."
    assert said(Checkpoint()) == "Nothing was kept, because the run had no `checkpoint` folder."
    checkpoint = Checkpoint(tmp_path)
    assert said(checkpoint).endswith("yet, so running the cell again starts anew.")
    checkpoint.save("descent-0123abcd", {}, {"places": np.eye(2)})
    assert checkpoint.kept and said(checkpoint).startswith(
        f"Kept in {tmp_path}: {checkpoint.kept}. Running"
    )

    other = Checkpoint(tmp_path)  # a second run in the same folder
    assert "continues" not in said(other) and "anew" not in said(other)
    other.save("search-4567abcd", {}, {"rows": np.eye(2)})
    assert said(other).startswith(f"Kept in {tmp_path}: part of the search. Running")
    (resumed := Checkpoint(tmp_path)).load("descent-0123abcd", {})
    assert said(resumed).startswith(f"Kept in {tmp_path}: the map so far. Running")


@pytest.mark.parametrize("method", ["__init__", "__call__", "finish", "close"])
def test_a_display_that_fails_costs_only_a_warning(outputs, monkeypatch, method):
    monkeypatch.setattr(notebook.NotebookDisplay, method, lambda *_: 1 / 0)

    def run():
        with open_display(None) as display:
            assert not display(Event("layout", 0, 9))
            display.finish(np.eye(2), RECORD)

    with pytest.warns(TSNEWarning, match="display failed .ZeroDivisionError") as caught:
        run()
    assert len(caught) == 1
    run()  # here warnings are errors


def test_the_log_goes_on_when_one_stream_is_closed():
    closed, kept = io.StringIO(), io.StringIO()
    closed.close()
    LogListener(closed, kept).say("saved")
    assert kept.getvalue().endswith(" saved\n")


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (KeyboardInterrupt(), "Interrupted. The object is unchanged"),
        (OSError(SCRIPT), "OSError: &lt;"),
    ],
)
def test_errors_are_shown_and_raised(outputs, error, said):
    with pytest.raises(type(error)) as raised, open_display(None, cells(100)) as display:
        display(Event("layout", 3, 10, positions=scattered))
        raise error
    assert raised.value is error
    assert "image/png" in outputs[0]
    assert said in outputs[1]["text/html"] and "stopped at 30%" in outputs[1]["text/html"]


def test_without_ipywidgets_there_is_a_text_bar_and_then_the_picture(outputs, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with open_display(None) as display:
        display(Event("neighbors", 50, 100, note="searching"))
        (bars,) = outputs
        assert bars["text/plain"] == "Neighbours    [##########          ]  50%  searching"
        assert (
            'aria-valuenow="50"' in bars["text/html"]
            and 'aria-label="working"' in bars["text/html"]
        )
        display.finish(np.eye(2), RECORD)
    assert "image/png" in outputs[0]


@pytest.mark.parametrize(
    ("address", "link"),
    [
        ("http://127.0.0.1:8787/status", 'href="http://127.0.0.1:8787/status"'),
        ('/proxy/8787/"x', 'href="/proxy/8787/&quot;x"'),
        ("javascript:alert(1)", None),
    ],
)
def test_the_dashboard_link(address, link):
    page = markup.cluster(Event("neighbors", 0, 1, workers=4, dashboard=address))
    assert "4 Dask workers" in page
    assert link in page if link else "href" not in page


@pytest.mark.parametrize(("n_labels", "rest"), [(200, ""), (2000, "and 1,700 smaller ones")])
def test_the_legend_cuts_no_name_and_counts_what_it_leaves_out(outputs, n_labels, rest):
    labels = [f"{'long ' * 20}{number}" for number in range(n_labels)]
    with open_display(None, ad.AnnData(obs={"name": labels}), "name") as display:
        display.finish(scattered(labels), RECORD)
    assert re.findall(r"(?:long )+\d+", outputs[1]["text/html"]) == labels[:300]
    assert rest in outputs[1]["text/html"]
