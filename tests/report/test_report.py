"""The HTML report: its sections, its destination, its escaping and its layout in a browser."""

import base64
import json
import pickle
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import polspace

SPECIAL_NAMES = [
    '<script>alert("x")</script>',
    "$\\frac{$",
    "_hidden",
    "[red]'); DROP TABLE t; --",
    "速度\x1b[2J",
]
SECTION_TITLES = [
    "Effects",
    "Responses (partial dependence)",
    "Goodness of fit",
    "Weight drift",
    "Collinearity and proxies",
]


def read_section_titles(path):
    return re.findall(r"<h2>(.*?)</h2>", path.read_text(encoding="utf-8"))


def test_result_copies_sample_and_omits_it_from_pickle(tmp_path):
    rng = np.random.default_rng(6)
    inputs = rng.normal(size=(5000, 2))
    result = polspace.identify(inputs, action=inputs[:, 0] + rng.normal(size=5000))
    inputs[:] = 0
    assert result.lazy_plot_data.value.fits[0].r_squared == pytest.approx(0.5, abs=0.03)
    assert len(pickle.dumps(result)) < 5000
    assert list(pickle.loads(pickle.dumps(result)).plot()) == ["effects"]
    assert list(result.plot()) == [
        "effects",
        "response of action to x0",
        "fit of action",
        "drift of x0",
        "collinearity",
    ]


@pytest.mark.parametrize(
    "case", ["none used", "deterministic", "constant", "duplicate", "two components", "short"]
)
def test_report_renders_edge_cases(case, tmp_path):
    rng = np.random.default_rng(7)
    a, b = rng.normal(size=(2, 40 if case == "short" else 400))
    log = {"a": a, "b": {"constant": 0 * b, "duplicate": a}.get(case, b)}
    noise = rng.logistic(size=(2, len(a)))
    log["go"] = {"none used": noise[0], "deterministic": a}.get(case, 3 * a + noise[0]) > 0
    action = ["go"]
    if case == "two components":
        log["force"], action = b + noise[1], ["go", "force"]
    rule = "combinatorial" if case == "duplicate" else "simplified"
    polspace.identify(log, action=action, rule=rule, report=tmp_path / "r.html")
    assert read_section_titles(tmp_path / "r.html")[:5] == SECTION_TITLES
    assert not re.search(r"\bnan\b|None", re.sub(r'src="[^"]*"', "", (tmp_path / "r.html").read_text()))


def test_invalid_report_path_is_rejected_before_log_is_read(run, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("not even a table")
    (index := tmp_path / "index.html").write_text("<p>Mine</p>")
    for target, message in (
        (index, "other than a report"),
        (log, "ends in .html"),
        (tmp_path / "none" / "r.html", "no directory"),
    ):
        status, _, err = run("identify", log, "--action", "a", "--report", target)
        assert (status, message in err) == (2, True)
    assert log.read_text() == "not even a table"


def test_study_report_plots_selected_trials(run, tmp_path):
    rng = np.random.default_rng(8)
    pd.DataFrame(rng.normal(size=(600, 2)), columns=["gain", "delay"]).to_csv(tmp_path / "t.csv", index=False)
    study = polspace.Study.init(tmp_path / "s", candidates=tmp_path / "t.csv", action="go", rounds=2)
    study.status(report=tmp_path / "r.html")
    assert "No decisions yet." in (tmp_path / "r.html").read_text()
    session = pd.DataFrame(study.next().trials).astype(float)
    session["go"] = np.where(np.arange(200) < 5, -1, 2 * session.gain + rng.logistic(size=200) > 0)
    session.to_csv(tmp_path / "log.csv", index=False)
    study.add(tmp_path / "log.csv", missing={"go": [-1]})
    (tmp_path / "log.csv").unlink()

    status, out, _ = run("study", "status", tmp_path / "s", "--report", tmp_path / "r.html", "--json")
    assert (status, json.loads(out)["used"]) == (0, ["gain"])
    assert read_section_titles(tmp_path / "r.html")[:6] == [*SECTION_TITLES, "Rounds"]
    assert study.status().lazy_plot_data.value.row_count == 195
    assert len(study.status().plot()["round 1"].axes[0].lines[1].get_xdata()) == 200


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("pages"), np.random.default_rng(9)
    inputs = rng.normal(size=(len(SPECIAL_NAMES), 1200))
    log = dict(zip(SPECIAL_NAMES, inputs, strict=True)) | {"a" * 150: rng.normal(size=1200)}
    utility = np.stack([inputs[:3].sum(axis=0), inputs[3:].sum(axis=0), 0 * inputs[0]])
    log["<b>go"] = np.array(SPECIAL_NAMES[:3])[(utility + rng.gumbel(size=utility.shape)).argmax(axis=0)]
    polspace.identify(log, action="<b>go", report=directory / "identify.html")
    log["who"] = np.repeat(SPECIAL_NAMES[:3], 400)
    polspace.identify(log, action="<b>go", by="who", report=directory / "by.html")
    polspace.probe("cue-task", uses=["cue_0", "cue_4"], rounds=2, report=directory / "probe.html")
    return directory


def test_figures_escape_special_names(report_directory):
    encoded_figures = re.findall(
        r'base64,([^"]*)"', (report_directory / "identify.html").read_text(encoding="utf-8")
    )
    root = ElementTree.fromstring(base64.b64decode(encoded_figures[0]))
    texts = {"".join(element.itertext()) for element in root.iter("{http://www.w3.org/2000/svg}text")}
    assert {"$\\frac{$", "_hidden", "速度\\x1b[2J"} <= texts
    assert not [element for element in root.iter() if element.tag.endswith("script")]


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable)


@pytest.mark.parametrize("name", ["identify", "by", "probe"])
def test_page_is_self_contained_responsive_and_printable(browser, report_directory, name):
    tab = browser.new_page(viewport={"width": 360, "height": 700})
    events, url = [], (report_directory / f"{name}.html").as_uri()
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda message: events.append(str(message)))
    tab.on("request", lambda request: events.append(request.url))
    tab.goto(url)
    assert [event for event in events if not event.startswith("data:")] == [url]
    assert tab.locator("script, b").count() == 0
    assert name == "probe" or SPECIAL_NAMES[0] in tab.inner_text("h1")

    # A phone needs no horizontal scrolling, and no figure is scaled down until it is illegible.
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    scales = tab.evaluate("[...document.images].map(image => image.width / image.naturalWidth)")
    assert len(scales) >= 5
    assert min(scales) > 0.7

    tab.emulate_media(media="print")
    tab.set_viewport_size({"width": 700, "height": 1000})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 700
    assert 1 <= len(re.findall(rb"/Type /Page\b", tab.pdf(format="A4"))) <= 5
