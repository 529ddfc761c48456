"""`feedline show --html`, in a real Chromium."""

import datetime as dt
import decimal
import shutil

import numpy as np
import pyarrow as pa
import pytest
from pictures import encoded, photo, with_orientation
from playwright.sync_api import sync_playwright

import feedline as fl
from feedline.report import document

HOSTILE = [
    '<script>document.title="ran"</script>',
    '"><img src=x onerror="document.title=1">',
    "</td></table>$a$ &amp;",
]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, cli, tmp_path):
    """Opens the page of some columns, and checks at the end that it loaded nothing else and ran nothing."""
    page, requests, complaints = (
        browser.new_page(viewport={"width": 1100, "height": 800}, offline=True),
        [],
        [],
    )
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def open_page(columns, name="data.feed"):
        fl.write(columns, tmp_path / name)
        done = cli("show", tmp_path / name, "--html", tmp_path / "page.html")
        assert done.returncode == 0, done.stderr
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_page
    assert requests == [(tmp_path / "page.html").as_uri()] and not complaints
    page.close()


def cells(page, table):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    return page.locator(f"table.{table} tbody tr").evaluate_all(script)


def test_nulls_ranges_and_histograms_cover_all_rows(show):
    count = 300_000
    numbers = np.arange(count)
    page = show(
        {
            "id": numbers + 2**53 + 1,
            "die": np.repeat([1, 2, 4], [150_000, 75_000, 75_000]),
            "score": pa.array(
                np.r_[np.linspace(-1, 1, count - 3), np.nan, np.inf, 0], mask=numbers == count - 1
            ),
            "text": pa.array(["é" * n for n in range(100)]).take(numbers % 100),
            "kind": pa.array(["cat", "dog", None]).take(numbers % 3),
            "tokens": pa.array([[1], [1, 2, 3]]).take(numbers % 2),
            "day": np.datetime64("2024-01-01") + numbers % 366,
        }
    )
    assert page.locator("h1").inner_text() == "data.feed" and "300,000 rows, 7 columns" in page.inner_text(
        "body"
    )
    assert {row[0]: row[2:4] for row in cells(page, "columns")} == {
        "id": ["0", f"{2**53 + 1} to {2**53 + count}"],
        "die": ["0", "1 to 4"],
        "score": ["1\n<0.1%", "-1 to 1\n2 NaN or infinite"],
        "text": ["0", "0 to 99 characters"],
        "kind": ["100,000\n33.3%", "3 characters"],
        "tokens": ["0", "1 to 3 items"],
        "day": ["0", "2024-01-01 to 2024-12-31"],
    }
    summaries = page.locator("table.columns tbody tr")
    heights = summaries.nth(1).locator(".bars i").evaluate_all("bars => bars.map(bar => bar.offsetHeight)")
    assert heights == [40, 20, 0, 20]
    assert summaries.nth(1).locator(".bars span").first.get_attribute("title") == "from 1: 50.0%"
    assert summaries.nth(4).locator(".labels").inner_text().split() == ["cat", "100,000", "dog", "100,000"]
    rows = cells(page, "rows")
    assert len(rows) == 20 and rows[2][:3] == ["2", str(2**53 + 3), "1"] and rows[2][5] == "null"


def test_thumbnails_are_drawn_upright(show):
    turned = encoded(photo(600, 300), "jpeg", exif=with_orientation(6))
    page = show(
        {"file": [turned, turned[:700], b"<svg onload=1>"], "pixels": np.zeros((3, 3, 32, 20), np.uint8)}
    )
    sizes = page.locator("img").evaluate_all(
        "all => all.map(each => [each.naturalWidth, each.naturalHeight])"
    )
    assert sizes == [[96, 192], [20, 32], [20, 32], [20, 32]]
    assert [row[1].splitlines()[-1] for row in cells(page, "rows")] == [
        "JPEG 600 × 300",
        "700 bytes",
        "14 bytes",
    ]


def test_data_stays_text(show):
    columns = {
        HOSTILE[0]: HOSTILE,
        "nested": [{HOSTILE[1]: [each]} for each in HOSTILE],
        "odd": ["\x1b\u202e"] * 3,
    }
    page = show(columns, "<b>.feed")
    assert page.title() == "<b>.feed" and page.locator("script, img, b").count() == 0
    assert [row[1] for row in cells(page, "rows")] == HOSTILE and cells(page, "rows")[0][3] == r"\x1b\u202e"
    assert cells(page, "columns")[0][0] == HOSTILE[0]


def test_wide_and_long_values_scroll_inside_the_page(show):
    page = show({f"column {n}": ["word " * 100_000, "x" * 5000] for n in range(12)})
    assert (
        page.evaluate("document.documentElement.scrollWidth <= innerWidth") and len(page.content()) < 100_000
    )
    assert cells(page, "rows")[0][1].endswith("500,000 characters")


ODD = {
    "none": pa.nulls(2),
    "flag": [True, None],
    "half": np.array([1, 2], np.float16),
    "vast": [-1.7e308, 1.7e308],
    "unsigned": np.array([0, 2**64 - 1], np.uint64),
    "signed": [-(2**63), 2**63 - 1],
    "money": [decimal.Decimal("1.10"), decimal.Decimal("2.25")],
    "moment": pa.array([1, 10**18], pa.timestamp("ns", "Europe/Oslo")),
    "far": pa.array([0, 2**62], pa.timestamp("s")),
    "time": [dt.time(1, 2), dt.time(3, 4)],
    "span": pa.array([5, 9], pa.duration("ms")),
    "interval": pa.array([(1, 2, 3), None], pa.month_day_nano_interval()),
    "fixed": pa.array([b"ab", None], pa.binary(2)),
    "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
    "tensor": pa.array([[1.5, None], None], pa.list_(pa.float32(), 2)),
    "hollow": np.zeros((2, 0)),
}


def test_every_type_and_no_rows(show, tmp_path):
    ranges = {row[0]: row[3] for row in cells(show(ODD), "columns")}
    assert [ranges[name] for name in ("none", "flag", "unsigned", "money", "time", "span", "tensor")] == [
        *("", "true", f"0 to {2**64 - 1}", "1.1 to 2.25", "01:02:00 to 03:04:00", "5 ms to 9 ms", "1.5")
    ]
    assert "0 rows, 16 columns" in document.page(fl.open(tmp_path / "data.feed").take([]))


def test_a_notebook_gets_a_sample_and_leaves_its_own_page_alone(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(document, "_QUICK_BYTES", 100_000)
    dataset = fl.write({f"c{n}": np.arange(5000) for n in range(50)}, tmp_path / "store")
    page = browser.new_page(offline=True)
    page.set_content(f"<table><tr><td id=own>x</td></tr></table>{dataset._repr_html_()}")
    assert "40 columns shown of 50" in page.inner_text("body") and "a random sample of" in page.inner_text(
        "body"
    )
    assert len(cells(page, "rows")) == 5
    assert page.locator("#own").evaluate("cell => getComputedStyle(cell).borderBottomWidth") == "0px"


def test_a_notebook_shows_bad_rows_and_runs_a_function_on_few(tmp_path):
    dataset, seen = fl.write({"image": [encoded(photo(9, 9), "png"), b"junk"] * 500}, tmp_path / "store"), []
    shown = dataset.map(fl.image.decode(size=8))._repr_html_()
    assert (
        "500 rows could not be read" in shown
        and shown.count("this is not a") == 2
        and shown.count("<img") == 3
    )
    shown = dataset.map(
        lambda row: {"size": seen.append(1) or len(row["image"]), "odd": object()}, rows=True
    )._repr_html_()
    assert ">4<" in shown and len(seen) < 20
