import html
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import learnkit
from learnkit.analysis import diagnose, write_report
from learnkit.datasets import Digits
from learnkit.extensions import TrainExtension
from learnkit.reporting.report import charts
from tests.helpers import blobs, small_mlp, small_run
from tests.reporting.faulty_runs import FAULTS, RATE, mlp, obj, run

MARKUP = "</script><img src=x onerror=alert(1)><b>&lt;'\"%{y}<!--"
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def read_section(name, path="report.html"):
    """Its words."""
    section = re.search(f'<section id="{name}">(.*?)</section>', Path(path).read_text(), re.S)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", section)).split())


def read_confusions():
    cells = re.findall(r'--share: [\d.]+">(\d+)<', Path("report.html").read_text())
    return np.array(cells, dtype=int).reshape(-1, round(len(cells) ** 0.5))


@pytest.fixture
def train(command):
    return lambda folder, arguments: command("train", *arguments, "--run-dir", folder)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("There is no Chromium on the PATH.")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens report.html. Afterwards it must have asked for nothing else, and raised no error and no dialog."""
    context, complaints, requests = browser.new_context(offline=True), [], []
    address = Path("report.html").absolute().as_uri()

    def open_page(width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        return page

    yield open_page
    context.close()
    assert (complaints, set(requests)) == ([], {address})


def drawn(chart, curves):
    """Waits until ``chart`` shows this many ``curves``, and returns the points of each."""
    from playwright.sync_api import expect

    chart.scroll_into_view_if_needed()
    expect(chart.locator(".scatterlayer .trace")).to_have_count(curves, timeout=30_000)
    return chart.locator(".plot").evaluate("plot => plot.data.filter(t => t.visible).map(t => [[...t.x], [...t.y]])")


class TestInBrowser:
    def test_it_opens_offline_and_a_curve_toggles(self, train, command, visit):
        train("run", mlp(3))
        assert command("report", "run", "-o", "report.html") == (0, "Wrote report.html: 1 run, 0 findings.\n", "")
        page, channels = visit(), learnkit.load("run").monitor.channels
        chart = page.locator("#curves .chart").first
        drawn(chart, 2)
        chart.get_by_role("button", name="train").click()
        ((x, y),) = drawn(chart, 1)
        assert (x, y) == ([0, 1, 2, 3], pytest.approx(channels["valid_objective"].val_record))
        page.select_option("#axis", "examples")
        chart.get_by_role("button", name="train").click()
        assert drawn(chart, 2)[0][0] == channels["train_objective"].example_record

        norms = page.locator(".layer").first.locator(".chart").first
        assert drawn(norms, 3)[0][1] == pytest.approx(channels["train_h0_col_norms_max"].val_record)
        assert page.locator(".filters img").evaluate("image => image.naturalWidth") > 0
        page.fill("#search", "y_*_norms_max")
        assert page.locator("#channels figcaption span:visible").all_inner_texts() == [
            "y_row_norms_max",
            "y_col_norms_max",
        ]

    @pytest.mark.slow
    def test_several_runs_on_a_phone(self, train, command, visit):
        train("good", mlp(2))
        train("bad", FAULTS["relu at 1e6"][2])
        command("report", "good", "bad")
        page = visit(width=360)
        chart = page.locator("#curves .chart").first
        drawn(chart, 4)
        page.locator("[data-run='1']").click()
        assert [x for x, _ in drawn(chart, 2)] == [[0, 1, 2]] * 2
        assert page.evaluate("document.documentElement.scrollWidth") == 360

    @pytest.mark.slow
    def test_a_remedy_can_be_copied(self, train, command, visit):
        train("run", FAULTS["Adam at 10"][2])
        command("report", "run")
        remedies = [remedy.flags for finding in diagnose("run") for remedy in finding.remedies if remedy.overrides]
        assert any(" --set" in flags for flags in remedies)
        assert [text.strip() for text in visit().locator(".finding code").all_inner_texts()] == remedies

    @pytest.mark.slow
    def test_markup_stays_text(self, train, command, visit):
        quoted, folder = "'" + MARKUP.replace("'", "''") + "'", MARKUP.replace("/", "")
        monitored = f"algorithm.monitoring_dataset={{{quoted}: *train}}"
        train(folder, mlp(2, f"model.layers.0.layer_name={quoted}", "model.layers.0.init_bias=-5", monitored))
        train("plain", mlp(1))
        assert command("report", folder, "plain").status == 0
        page = visit()
        chart = page.locator(".finding .chart").first
        drawn(chart, 3)
        chart.locator(".nsewdrag").hover(force=True)
        chart.locator(".hoverlayer .legendtext").first.wait_for()
        assert f"{MARKUP}_{MARKUP}_max_x_min_u" in "".join(chart.locator(".hoverlayer .legendtext").all_text_contents())
        for place, text in {"header": folder, ".finding h3": MARKUP, ".legend": MARKUP, ".layer h3": MARKUP}.items():
            assert text in page.locator(place).first.text_content()
        assert quoted in page.locator("#config pre").first.text_content()
        assert MARKUP in page.locator("#settings").text_content()
        assert (page.locator("script").count(), page.locator("img:not(.filters img)").count()) == (3, 0)

    @pytest.mark.slow
    def test_a_long_run_is_thinned_and_drawn_only_where_it_is_seen(self, visit, monkeypatch):
        monkeypatch.setattr(charts, "_MOST_VALUES", 0)
        values = np.random.RandomState(0).rand(3000, 60) + 1
        values[1234, 0] = 50
        names = ["objective", *(f"other{number}" for number in range(59))]
        Path("run").mkdir()
        table = np.column_stack([*[np.arange(3000)] * 4, values])
        header = ",".join(["epoch", "batches", "examples", "seconds", *names])
        np.savetxt("run/monitor.csv", table, "%.6g", ",", header=header, comments="")
        write_report("run", "report.html")
        page = visit()
        ((x, y),) = drawn(page.locator("#curves .chart").first, 1)
        assert (len(x) <= 1002, x[0], x[-1], x[np.argmax(y)], max(y)) == (True, 0, 2999, 1234, 50)
        assert page.locator(".js-plotly-plot").count() < 10 < page.locator(".chart").count()


def test_it_has_the_findings_that_train_printed(train, command):
    printed = train("run", FAULTS["Adam at 10"][2]).out
    assert command("report", "run").out.endswith("3 findings.\n")
    for line in [line.strip() for finding in diagnose("run") for line in str(finding).splitlines()]:
        assert line in printed
        assert line in read_section("diagnosis")


def test_only_the_settings_that_differ_are_listed(train, command):
    train("a", mlp(1))
    train("b", [*mlp(1, f"{RATE}0.1", "model.layers.0.dim=7"), "--seed", "3"])
    train("c", mlp(1, f"algorithm.learning_rule={obj('rules.Adam')}"))
    command("report", "a", "b", "c")
    assert read_section("settings") == (
        "Settings that differ setting a b c model.layers.0.dim 128 7 128 "
        "algorithm.learning_rule Momentum {momentum: 0.9} Momentum {momentum: 0.9} Adam --seed not set 3 not set"
    )


@pytest.mark.parametrize("config", ["digits_mlp", "digits_early_stopping", "digits_torch"])
def test_the_confusion_matrix_is_that_of_the_held_out_data(config, train, command):
    train("run", run(config, 1))
    command("report", "run")
    valid, expected = Digits("valid"), np.zeros((10, 10), int)
    np.add.at(expected, (valid.y[:, 0], learnkit.predict(learnkit.load("run"), valid.X).argmax(1)), 1)
    np.testing.assert_array_equal(read_confusions(), expected)


def test_the_classes_of_a_table_have_their_names(command):
    sizes = np.random.RandomState(0).randn(200)
    Path("t.csv").write_text("size,kind\n" + "".join(f"{x},{'<i>large' if x > 0 else 'small'}\n" for x in sizes))
    command("init", "t.csv", "--target", "kind")
    command("train", "t.yaml", "--run-dir", "run")
    command("report", "run")
    assert "<i>large small <i>large" in read_section("model")
    assert read_confusions().shape == (2, 2)


def test_it_can_be_written_while_training_goes_on():
    class Reporter(TrainExtension):
        def do(self, which_callback, *args):
            write_report("run", f"{which_callback}.html")

    reporter = Reporter(before_first_epoch=True, after_n_epochs=2)
    experiment = small_run(3, extensions=[reporter], train={"run_dir": "run"}, monitoring_dataset=blobs())
    experiment.main_loop()
    for name in ("before_epoch", "after_epoch"):
        assert "Nothing found so far" in read_section("diagnosis", f"{name}.html")
        assert "Tanh, 36 parameters" in read_section("layers", f"{name}.html")


def test_a_damaged_model_and_a_config_that_would_run_code_leave_the_curves(train, command):
    train("run", mlp(1))
    Path("run/model.pkl").write_bytes(b"nonsense")
    Path("run/config.yaml").write_text("!obj:os.mkdir [made]")
    outcome = command("report", "run")
    assert (outcome.status, "The model of run is left out" in outcome.err, Path("made").exists()) == (0, True, False)
    assert "valid_y_misclass" in read_section("curves")


def test_mistakes_get_a_sentence_and_nothing_is_overwritten(train, command, monkeypatch):
    train("run", mlp(1))
    model = Path("run/model.pkl").read_bytes()
    Path("folder.html").mkdir()
    for arguments, words in [
        (["run", "-o", "run/model.pkl"], "must end in .html"),
        (["run", "-o", "folder.html"], "it is a folder"),
        (["absent"], "absent"),
    ]:
        outcome = command("report", *arguments)
        assert (outcome.status, words in outcome.err) == (2, True)
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    assert 'pip install ".[report]"' in command("report", "run").err
    assert (Path("run/model.pkl").read_bytes(), Path("report.html").exists()) == (model, False)


def test_what_a_run_has_not_kept_is_not_shown(train, command):
    train("diverged", mlp(1, f"{RATE}1e12"))
    learnkit.save("bare.pkl", small_mlp())
    train("other", mlp(0, "algorithm.termination_criterion.max_epochs=0"))
    command("report", "diverged", "other", "bare.pkl")
    assert "algorithm.learning_rate 1e12 1e-1 unknown" in read_section("settings")
    assert "evidence" not in Path("report.html").read_text().partition("<section")[2].partition("</section>")[0]
