"""The page in real Chromium. Every test also fails on a console error or a request."""

import os
import shutil

import pytest

from orchestrator.analysis.causes.findings import FlameNode
from orchestrator.model.estimate import Estimate
from orchestrator.probes import analyse
from orchestrator.report.first_screen import first_screen
from orchestrator.report.formatting import format_estimate

sync_api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = sync_api.expect

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip("browser tests need Chromium: put it on PATH, or name it in $CHROMIUM")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, published):
    pages, trouble = [], []

    def open_page(example, fragment="", **options):
        url = (published(*example) / "report.html").as_uri()
        page = browser.new_page(**{"offline": True, **options})
        pages.append(page)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda r: r.url.partition("#")[0] == url or trouble.append(r.url))
        page.goto(url + fragment)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert trouble == []


def listed(page):
    names = page.locator("#comparisons tbody tr:visible a").all_inner_texts()
    return [name.removeprefix("suite.time_") for name in names]


def frame(page, name):
    return page.locator(".flame > svg", has_text=name)


def test_the_first_screen_has_the_finding_the_cause_and_the_differences(visit, example):
    page = visit(example, viewport={"width": 1280, "height": 720})
    expect(page.locator("h1")).to_contain_text("output of train differs")
    expect(page.locator(".answer dd").first).to_contain_text("2.00× as long (1.96–2.04)")
    for selector, text in (("#worst", "Tensor.__hash__"), ("#differences", "1.18.5")):
        expect(page.locator(selector).get_by_text(text)).to_be_in_viewport()


def test_sorting_by_mouse_and_keyboard_keeps_the_unmeasured_last(visit, example):
    page = visit(example)
    page.get_by_role("button", name="Ratio").click()
    assert listed(page) == ["train", "noisy", "steady", "quick", "broken"]
    page.keyboard.press("Enter")
    assert listed(page) == ["quick", "steady", "noisy", "train", "broken"]
    page.get_by_role("button", name="Case").click()
    assert listed(page) == ["broken", "noisy", "quick", "steady", "train"]


def test_filtering_by_name_and_verdict(visit, example):
    page = visit(example)
    page.get_by_label("Filter").fill("TIME_ y")
    assert listed(page) == ["noisy", "steady"]
    page.locator("select[name=verdict]").select_option("same")
    assert listed(page) == ["steady"]
    expect(page.locator("#filters output")).to_have_text("1 of 5 comparisons")


def test_the_flame_graph_zooms_and_searches(visit, example):
    page = visit(example)
    whole = frame(page, "main").locator("rect").bounding_box()["width"]
    hashing = frame(page, "hash_tensor").locator("rect")
    assert hashing.bounding_box()["width"] == pytest.approx(0.6 * whole, abs=3)
    hashing.click()
    assert hashing.bounding_box()["width"] == pytest.approx(whole, abs=3)
    expect(frame(page, "native_run")).to_be_hidden()
    page.get_by_role("button", name="Reset zoom").click()
    expect(frame(page, "native_run")).to_be_visible()
    page.get_by_label("Search functions").fill("OPS.py")
    expect(page.locator(".flames output")).to_have_text("2 matching frames, 60% of the time")


def test_the_flame_graph_works_by_keyboard(visit, example):
    page = visit(example)
    page.get_by_role("button", name="Reset zoom").focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".flame-status")).to_contain_text("native_run")
    expect(frame(page, "hash_tensor")).to_be_hidden()
    page.keyboard.press("Escape")
    expect(frame(page, "hash_tensor")).to_be_visible()


@pytest.mark.parametrize("scripts", [True, False])
def test_a_link_unfolds_its_case(visit, example, scripts):
    page = visit(example, java_script_enabled=scripts)
    plot = page.locator(".case", has_text="time_steady").locator(".plot")
    expect(plot).to_be_hidden()
    page.locator("#comparisons").get_by_role("link", name="time_steady").click()
    expect(plot).to_be_in_viewport()


def test_everything_shows_with_scripts_blocked(visit, example):
    page = visit(example, java_script_enabled=False)
    assert listed(page) == ["train", "broken", "noisy", "steady", "quick"]
    for selector in (
        ".forest.slower",
        ".plot",
        ".flame",
        ".statements .hot",
        ".diff",
        ".traceback",
    ):
        expect(page.locator(selector).first).to_be_visible()
    expect(page.locator("#filters")).to_be_hidden()


def test_hostile_text_stays_text(visit, hostile_example):
    page = visit(hostile_example, bypass_csp=True)  # the escaping must hold by itself
    page.get_by_role("button", name="Case").click()
    frame(page, "is_eager").locator("rect").click()
    assert page.evaluate("window.hit") is None
    assert page.locator("script").count() == 1
    assert page.locator("img, [onfocus], [onerror]").count() == 0
    expect(page.locator("h1")).to_contain_text("<script>window.hit=1</script>")


def test_nothing_overflows_a_phone(visit, hostile_example):
    page = visit(hostile_example, viewport={"width": 360, "height": 740})
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_dark_on_screen_and_light_on_paper(visit, example):
    page = visit(example, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 26)")
    page.emulate_media(media="print")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(page.locator("#filters")).to_be_hidden()


def test_a_search_in_a_zoomed_flame_graph_counts_what_is_in_view(visit, example):
    page = visit(example)
    frame(page, "native_run").locator("rect").click()
    page.get_by_label("Search functions").fill("ops.py")
    expect(page.locator(".flames output")).to_have_text(
        "0 matching frames, 0% of the time in view; 2 outside the zoom"
    )
    page.get_by_role("button", name="Reset zoom").click()
    page.get_by_label("Search functions").fill("is_eager")
    frame(page, "hash_tensor").locator("rect").click()
    expect(page.locator(".flames output")).to_have_text("1 matching frame, 75% of the time in view")


def test_back_returns_from_a_case_to_its_row(visit, example):
    page = visit(example, viewport={"width": 1280, "height": 500})
    link = page.locator("#comparisons").get_by_role("link", name="time_steady")
    link.click()
    expect(link).not_to_be_in_viewport()
    page.go_back()
    expect(link).to_be_in_viewport()


def test_a_filter_that_back_restores_is_applied(visit, example):
    page = visit(example)
    page.get_by_label("Filter").fill("noisy")
    page.goto("about:blank")
    page.go_back()
    expect(page.get_by_label("Filter")).to_have_value("noisy")
    expect(page.locator("#filters output")).to_have_text("1 of 5 comparisons")


def test_the_count_of_differing_packages_leads_to_as_many_rows(visit, stored):
    page = visit(stored("suite"))
    link = page.locator("#differences a")
    link.click()
    expect(page.locator("#packages tbody tr:visible")).to_have_count(
        int(link.inner_text().split()[0])
    )


# Text that ends past the page, past a box that clips it, or under the next cell.
CUT_OFF = """() => {
  document.querySelectorAll("details").forEach((fold) => (fold.open = true));
  const cut = [];
  const range = document.createRange();
  for (const each of document.querySelectorAll("th, td, .figure, .axis text, .plot text")) {
    if (!each.checkVisibility() || !each.textContent.trim() || each.querySelector("pre")) continue;
    range.selectNodeContents(each);
    const text = range.getBoundingClientRect();
    const box = (each.closest(".scroll, .plot-cell") ?? document.body).getBoundingClientRect();
    if (text.right > box.right + 1 || text.left < box.left - 1) cut.push(each.textContent);
  }
  return cut;
}"""


@pytest.mark.parametrize("name", ["suite", "script"])
def test_no_figure_is_cut_off(visit, stored, name):
    run, findings = stored(name)
    findings.comparisons[0].time.ratio = 90.0  # which puts "100×" at the end of the axis
    page = visit((run, findings))
    for width in (390, 1024, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert (width, page.evaluate(CUT_OFF)) == (width, [])
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("name", ["bisect", "blame", "investigate"])
def test_the_tables_of_a_search_fit_a_phone(visit, stored, name):
    run, findings = stored(name, "format-2" if name == "investigate" else "format-1")
    page = visit((run, findings), viewport={"width": 390, "height": 800})
    expect(page.locator(":is(#bisect, #blame) tbody tr").first).to_be_visible()
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2


@pytest.mark.parametrize("width", [390, 1280])
@pytest.mark.parametrize(
    ("metric", "size", "text", "tick"),
    [
        ("time", {"ratio": 5, "low": 4, "high": 6}, "5.0× 4.0–6.0", "5×"),
        (
            "memory",
            {"delta_mb": 40, "low": 30, "high": 70},
            "+40.0 MB +30.0 MB to +70.0 MB",
            "40 MB",
        ),
    ],
)
def test_the_bisect_chart_draws_each_trials_own_figure(
    visit, stored, width, metric, size, text, tick
):
    run, findings = stored("investigate", "format-2")
    bisect = run.manifest.bisect
    bisect.metric, step = metric, bisect.steps[-1]
    step.estimate, step.level = Estimate(verdict="slower", **size), 17.7
    page = visit((run, findings), viewport={"width": width, "height": 800})
    row = page.locator("#bisect tr", has_text="1.17.0 against 1.16.6")
    expect(row.locator(".num")).to_have_text(text)
    expect(page.locator("#bisect")).not_to_contain_text("17.7")
    at = centre(page.locator("#bisect .axis").get_by_text(tick, exact=True))
    assert centre(row.locator(".forest path")) == pytest.approx(at, abs=2)
    interval = row.locator(".forest rect:not([class])").bounding_box()
    assert interval["x"] + 5 < at < interval["x"] + interval["width"] - 5


def test_a_reload_keeps_the_filter_and_the_sort(visit, example):
    page = visit(example)
    page.get_by_label("Filter").fill("y")
    page.get_by_role("button", name="Ratio").dblclick()
    page.locator("#comparisons").get_by_role("link", name="time_steady").click()
    page.reload()
    expect(page.get_by_label("Filter")).to_have_value("y")
    assert listed(page) == ["steady", "noisy"]
    page.locator("select[name=verdict]").select_option("same")
    page.reload()
    assert listed(page) == ["steady"]


def test_paper_has_the_column_names_and_an_active_filter(visit, example):
    page = visit(example)
    page.get_by_label("Filter").fill("noisy")
    expect(page.locator("#filtered")).to_be_hidden()
    page.emulate_media(media="print")
    expect(page.locator("#filtered:visible")).to_have_text(
        "Filtered by name “noisy”: 1 of 5 comparisons."
    )
    # Chromium leaves buttons out of the header that it repeats on later pages.
    expect(page.locator("#comparisons button:visible")).to_have_count(0)
    names = page.locator("#comparisons th[data-sort]").all_inner_texts()
    assert names == ["Case", "Verdict", "Ratio", "Time"]


def test_the_flame_graph_finds_the_names_that_the_page_gives(visit, stored):
    run, findings = stored("fix-patch", "format-2")
    assert findings.comparisons[0].explanation.flame_sampled
    page = visit((run, findings))
    expect(page.locator(".functions", has_text="DataHandler.__init__")).to_have_count(1)
    page.get_by_label("Search functions").fill("DataHandler.__init__")
    titles = page.locator(".flame .match title").all_text_contents()
    assert {title.partition("\n")[0] for title in titles} == {"__init__ (data_adapter.py)"}
    page.get_by_label("Search functions").fill("Nothing.__init__")
    expect(page.locator(".flames output")).to_contain_text("No frame matches.")


def test_the_flame_graph_says_when_a_match_needs_scrolling(visit, example):
    node = FlameNode(name="deepest", baseline=1, seconds=2)
    for depth in range(50):
        node = FlameNode(name=f"caller_{depth}", baseline=1, seconds=2, children=[node])
    example[1].comparisons[0].explanation.flame = node
    page = visit(example)
    page.get_by_label("Search functions").fill("deepest")
    found = page.locator(".flames output")
    expect(found).to_have_text("1 matching frame, 100% of the time; scroll down for 1")
    page.locator(".flame .match").scroll_into_view_if_needed()
    expect(found).to_have_text("1 matching frame, 100% of the time")


def table_of(page):
    cells = page.locator("#comparisons tbody tr:visible td.num:not(.muted)").all_inner_texts()
    return [cell.replace(" ", " (") + ")" for cell in cells]


def test_the_page_switches_its_baseline_and_a_reload_keeps_it(visit, stored):
    run, findings = stored("suite")
    view = run.against("tf2.3")
    expected = analyse(view)
    page = visit((run, findings))
    page.get_by_label("Baseline").select_option("tf2.3")
    for _ in ("switched", "reloaded"):
        expect(page.locator("h1")).to_have_text(first_screen(view, expected).title)
        assert "than on tf2.3" in page.title()
        assert table_of(page) == [format_estimate(each.time) for each in expected.comparisons]
        expect(page.locator(".case .figures thead th").first).to_have_text("tf2.3")
        page.reload()
    page.locator("select[name=env]").select_option("tf1.15")
    assert len(listed(page)) == 6
    page.get_by_label("Baseline").select_option("tf1.15")
    assert table_of(page) == [format_estimate(each.time) for each in findings.comparisons]


def test_a_link_to_a_case_brings_its_baseline(visit, stored):
    suite = stored("suite")
    page = visit(suite)
    page.get_by_label("Baseline").select_option("tf2.3")
    link = page.locator("#comparisons tbody a").last.get_attribute("href")
    page = visit(suite, link)
    expect(page.get_by_label("Baseline")).to_have_value("tf2.3")
    expect(page.locator(f'[id="{link[1:]}"]')).to_be_in_viewport()


def test_without_scripts_there_is_one_baseline_and_a_command_for_others(visit, stored):
    run, findings = stored("suite")
    page = visit((run, findings), java_script_enabled=False)
    assert table_of(page) == [format_estimate(each.time) for each in findings.comparisons]
    expect(page.get_by_label("Baseline")).to_be_hidden()
    expect(page.locator("#cases")).to_contain_text("--baseline NAME")


def test_a_hostile_baseline_stays_text(visit, hostile_example):
    sides = hostile_example[0].manifest.environments
    sides.append(sides[1].model_copy(update={"name": "third"}))
    page = visit(hostile_example, bypass_csp=True)
    page.get_by_label("Baseline").select_option(index=1)
    expect(page.locator(".masthead")).to_contain_text("verdiff new=1+1</title>")
    assert page.evaluate("window.hit") is None
    assert page.locator("img, [onfocus], [onerror]").count() == 0
