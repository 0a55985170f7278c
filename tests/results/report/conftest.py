import shutil

import pandas as pd
import pytest

import coarsenrank as cr

OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
UNSAFE_LABELS = [
    "<script>document.title='ran'</script>",
    '"><img src=x onerror="document.title=\'ran\'">',
    "=1+1",
    "{{ 7 * 7 }} $\\bad{$",
    "\x1b[2J\x9b31m\r\n\u202eend",
]


@pytest.fixture(scope="session")
def unsafe_ranking():
    """Items and segments whose names are markup, formulas and terminal commands."""
    rows = [
        (segment, winner, loser)
        for segment in UNSAFE_LABELS[:2]
        for winner, loser in zip(UNSAFE_LABELS, [*UNSAFE_LABELS[1:], "plain"], strict=True)
    ]
    table = pd.DataFrame(rows, columns=["query", "winner", "loser"])
    return cr.fit(table, cr.Pairs(segment="query"))


@pytest.fixture(scope="session")
def click_ranking(pytestconfig):
    table = pd.read_csv(pytestconfig.rootpath / "examples" / "impressions.csv")
    return cr.fit(table, cr.Impressions(segment="query"))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    paths = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    executable = next(paths, None) or pytest.skip("no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def open_report(browser, tmp_path):
    """Yield a function that opens a report, which must request nothing else and log no error."""
    errors, requests, pages = [], [], []

    def open_page(ranking, page_options=None, **options):
        ranking.report(tmp_path / "report.html", **options)
        page = browser.new_page(**page_options or {})
        pages.append(page)
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []
    assert set(requests) == {(tmp_path / "report.html").as_uri()}
