"""`report` writes one page that is true to the model, and safe to open and to send."""

import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import orjson
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from stream_ctr import ConfigError, FTRLClassifier, ModelNotFoundError
from stream_ctr.analysis.report import series
from stream_ctr.join import delays
from stream_ctr.learner.metrics import Metrics
from tests.events import traffic, write_log
from tests.logs import cli, cli_json, labelled_rows, learn, write_table

NAMES = ["<script>alert(1)</script>", "$x^$", "価格", "{{ 7 * 7 }}", '"><img src=x>', "long" * 60]
TRIAL = {"alpha": 0.1, "beta": 1, "l1": 0, "l2": 0, "penalty": NAMES[0], "log_loss": 0.31234}
TRIAL |= {"nonzero_weights": 900, "examples": 4000}
TUNING = {"trials": [{**TRIAL, "examples": 100, "log_loss": 0.11111}, TRIAL], "best": TRIAL}
SELECTION = {
    "selected": NAMES[:2],
    "path": [{"l1": 9, "fields": 1, "log_loss": 0.4}, {"l1": 1, "fields": 2, "log_loss": 0.3}],
    "knee": 1,
    "evidence": [
        {"field": name, "selected": name in NAMES[:2], "stability": 1, "permutation": None}
        for name in NAMES
    ],
}


class Page(HTMLParser):
    def __init__(self, path="report.html"):
        super().__init__()
        self.tags, self.texts, self.charts = set(), [], {}
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.text = " ".join("".join(self.texts).split())
        assert not self.tags & {"script", "link", "iframe", "a"}
        assert "url(" not in self.text

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if source := (given := dict(attributes)).get("src"):
            svg = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"), validate=True)
            words = list(ElementTree.fromstring(svg).itertext())
            self.charts[given["alt"].removeprefix("Chart: ")] = words

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def undrawn(monkeypatch):
    """For tests of the page's words. Each chart is still plotted, but laying it out is slow."""
    monkeypatch.setattr(Figure, "savefig", lambda _, file, **__: file.write(b"<svg/>"))


def save(labels, row=None):
    model = FTRLClassifier(bits=10, fields={f"context.{NAMES[0]}": {"kind": "category"}})
    for label in labels:
        model.learn_one(row or {"a": 1}, label)
    model.save("stream-ctr.db")


def write_json(path, document):
    Path(path).write_bytes(orjson.dumps(document))
    return path


def test_the_page_has_the_models_figures_and_charts():
    impressions, clicks = traffic(3000)
    figures = learn(write_log("shown.jsonl", impressions), write_log("clicks.jsonl", clicks))
    assert cli_json("report") == {
        "file": "report.html",
        "model": "default",
        "version": figures["version"],
    }
    page = Page()
    for shown in ("AUC {auc:.3f}", "Log loss {log_loss:.4f}", "Matched {matched:,}", "{digest}"):
        assert shown.format(**figures) in page.text
    assert f"scores {figures['nonzero_weights']:,}" in page.text
    assert len(page.charts) == 7
    assert "Window, 10m" in page.charts["Click delays"]
    assert "Time (UTC)" in page.charts["Click rate, predicted and observed"]


def test_names_stay_text_and_only_comparable_trials_are_shown():
    save([True, False, False], dict.fromkeys([*NAMES, "a\u202eb\0"], 1))
    studies = (
        "--tuning",
        write_json("t.json", TUNING),
        "--selection",
        write_json("s.json", SELECTION),
    )
    cli("report", *studies)
    page = Page()
    for name in NAMES:
        assert name in page.texts
        assert f"context.{name}" in page.texts
    assert r"context.a\u202eb\x00" in page.texts
    assert {"Loss by learning rate", "Loss by size", "The L1 path"} <= set(page.charts)
    assert "0.31234" in page.text
    assert "0.11111" not in page.text
    assert "not trained with the chosen settings" in page.text


def test_a_model_with_several_outcomes_and_the_chosen_settings_is_described_truly(undrawn):
    impressions, clicks = traffic(3000)
    clicks = [click | {"type": "buy"} if at % 3 else click for at, click in enumerate(clicks)]
    learner = {name: TRIAL[name] for name in ("alpha", "beta", "l1", "l2")}
    logs = write_log("shown.jsonl", impressions), write_log("clicks.jsonl", clicks)
    figures = learn(*logs, learner=learner | {"outcomes": ["click", "buy"]})
    cli("report", "--tuning", write_json("t.json", TUNING))
    text, used = Page().text, figures["used_slots"]
    assert used < figures["nonzero_weights"]
    assert f"by L1 {2 * used - figures['nonzero_weights']:,} " in text
    assert f"landed here {2 * (2**14 + 1 - used):,} " in text
    reached, calibration = figures["outcomes_reached"]["buy"], figures["outcome_calibration"]["buy"]
    assert f"buy {reached:,} {calibration:.3f}" in text
    assert "not trained with the chosen settings" not in text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_reads_a_study_as_powershell_saves_it(encoding, undrawn):
    save([])
    Path("t.json").write_text(orjson.dumps(TUNING).decode(), encoding)
    cli("report", "--tuning", "t.json")
    assert "Loss by size" in Page().charts


def test_it_reads_what_tune_and_select_print(undrawn):
    logs = write_table("rows.csv", labelled_rows(3000)), "--label", "y", "--item", "sku"
    save([])
    tuning, selection = cli_json("tune", *logs), cli_json("select", *logs)
    cli(
        "report",
        *("--tuning", write_json("t.json", tuning)),
        *("--selection", write_json("s.json", selection)),
    )
    page = Page()
    assert f"{tuning['best']['log_loss']:.5f}" in page.text
    assert f"log loss of {tuning['test']['best']['log_loss']:.5f}" in page.text
    assert {"context.user", "item.sku"} <= set(page.texts)
    assert "Loss by size" in page.charts


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", [[], [True], [False] * 300])
def test_a_model_without_both_labels_says_so(labels):
    save(labels)
    cli("report")
    page = Page()
    assert "cannot be served or judged" in page.text
    assert "No clicks log was read" in page.text
    assert "ROC curve" not in page.charts
    assert ("Learning curve" in page.charts) == bool(labels)
    assert not {"nan", "None", "inf"} & set(page.text.split())


def test_only_an_earlier_report_is_replaced(undrawn):
    with pytest.raises(ModelNotFoundError):
        cli("report")
    assert not Path("report.html").exists()
    save([])
    Path("mine.html").write_text("<p>mine</p>")
    for path in ("mine.html", "stream-ctr.db", "."):
        with pytest.raises(ConfigError, match=r"add --overwrite|the store itself|is a folder"):
            cli("report", path)
    with pytest.raises(ConfigError, match="no folder"):
        cli("report", "missing/report.html")
    assert Path("mine.html").read_text() == "<p>mine</p>"
    cli("report")
    FTRLClassifier(bits=10).save("stream-ctr.db", "second")
    cli("report", "--model", "second")
    assert "second" in Page().texts


@pytest.mark.parametrize(
    ("flag", "content", "message"),
    [
        ("--tuning", None, "Cannot read"),
        ("--tuning", b"\xff[", "invalid JSON"),
        ("--tuning", orjson.dumps(SELECTION), "trials: Field required"),
        ("--tuning", orjson.dumps({**TUNING, "best": {**TRIAL, "alpha": 0}}), "best.alpha"),
        ("--selection", b"[]", "should be an object"),
        ("--selection", orjson.dumps({**SELECTION, "knee": 2}), "past the end"),
    ],
)
def test_a_bad_study_is_refused(flag, content, message):
    if content:
        Path("study.json").write_bytes(content)
    with pytest.raises(ConfigError, match=rf"(?=.*study\.json).*{message}.*--json > FILE"):
        cli("report", flag, "study.json")


def test_the_charts_numbers_agree_with_the_predictions_themselves():
    random = np.random.default_rng(0)
    scores = random.beta(2, 12, 100_000)
    labels = (random.random(len(scores)) < scores / 2).astype(np.int8)  # scores twice too high
    (metrics := Metrics()).add(scores, labels)

    unclicked, clicked = series.roc(metrics.histogram)
    assert np.trapezoid(clicked, unclicked) == pytest.approx(
        roc_auc_score(labels, scores), abs=1e-3
    )
    in_top = labels[scores > np.quantile(scores, 0.9)].sum() / labels.sum()
    assert series.clicks_in_top(metrics.histogram, 0.1) == pytest.approx(in_top, abs=3e-3)

    groups = series.reliability(metrics.histogram)
    assert groups.predicted.mean() == pytest.approx(scores.mean(), rel=0.01)
    assert (groups.high < groups.predicted).all()
    assert ((groups.low < groups.predicted / 2) & (groups.predicted / 2 < groups.high)).sum() >= 10

    edges, bars = series.score_bars(metrics.histogram)
    assert bars.sum() == len(scores)
    assert (bars[1:-1, 1] == np.histogram(scores[labels == 1], edges)[0][1:-1]).all()


def test_delays_add_up_from_the_shortest():
    bins = [delays.delay_bin(seconds * 1e6) for seconds in (2, 2, 2, 60)]
    within, shares = series.delay_curve(np.bincount(bins, minlength=delays.BINS))
    assert within == pytest.approx([2e6, 60e6], rel=0.1)
    assert shares.tolist() == [0.75, 1]
