"""The HTML report in Chromium, opened from a file."""

import dataclasses
import html
import re

import numpy as np
import pandas as pd
import pytest

import coarsenrank as cr


@pytest.fixture(scope="module")
def long_ranking():
    names = [f"Café {number:02}" for number in range(40)]
    return cr.fit(pd.DataFrame({"items": [names, names, names[::-1]]}))


def reverse_scores(scores):
    score = -3 * scores["score"]
    return scores.assign(rank=8 - scores["rank"], score=score, score_high=score + 0.1)


def fit_items(names, **options):
    return cr.fit(pd.DataFrame({"items": [names, names, names[::-1]]}), **options)


def get_visible_items(page):
    return page.locator(".cr-board tbody bdi:visible").all_text_contents()


def get_visible_segments(page):
    return page.locator("caption bdi:visible").all_text_contents()


def test_unsafe_labels_are_rendered_as_text(open_report, unsafe_ranking):
    title = "</title><script>document.title='ran'</script>"
    page = open_report(
        unsafe_ranking, title=title, previous=unsafe_ranking.scores.query("rank > 1")
    )
    assert page.title() == title
    page.locator(".toggle").first.click()
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert set(unsafe_ranking.scores["item"][:4]) <= set(get_visible_items(page))
    assert "<script>" in page.inner_text("#arrived")
    for link in page.locator("#arrived a").all():
        link.click()
        page.reload()
        assert get_visible_segments(page) == [link.inner_text()]
    page.goto(f"{page.url.partition('#')[0]}#segment=<img src=x>")
    assert page.inner_text("#absent-segment") == "The ranking has no segment “<img src=x>”."


def test_segment_selector_and_search_filter_rows(open_report, click_ranking):
    page = open_report(click_ranking)
    page.select_option("#segment", label="boots")
    assert get_visible_items(page) == list(click_ranking.scores.query("segment == 'boots'")["item"])
    page.fill("#search", "RAIN")
    assert get_visible_items(page) == ["rain-boots"]
    page.fill("#search", "mint")
    assert get_visible_items(page) == []
    assert page.is_visible("#no-matches")
    page.click("#other-segments")
    assert get_visible_items(page) == ["mint-tea"]


def test_long_leaderboard_expands_and_search_includes_collapsed_rows(open_report, long_ranking):
    page = open_report(long_ranking)
    assert len(get_visible_items(page)) == 25
    page.click("#show-more")
    assert get_visible_items(page) == list(long_ranking.scores["item"])
    page.fill("#search", "cafe 39")
    assert get_visible_items(page) == ["Café 39"]


def test_all_rows_are_visible_without_javascript(open_report, long_ranking):
    page = open_report(long_ranking, {"java_script_enabled": False})
    assert len(get_visible_items(page)) == 40
    assert not page.is_visible("#search")


def test_ticks_and_bars_align_with_the_axis(open_report, click_ranking):
    page = open_report(click_ranking, segment="tea")
    labels = page.locator(".cr-axis span").all()
    (low, left), (high, right) = (
        (float(label.text_content()), label.bounding_box()["x"])
        for label in (labels[0], labels[-1])
    )
    drawn = page.locator(".cr-bar i").first.evaluate(
        """bar => {
            const pixels = (part, side) => parseFloat(getComputedStyle(bar, part)[side]);
            const x = bar.getBoundingClientRect().x, from = x + pixels("::before", "left");
            return [from, x + pixels("::after", "left"), from + pixels("::before", "width")];
        }"""
    )
    values = [low + (high - low) * (x - left) / (right - left) for x in drawn]
    best = click_ranking.scores.query("segment == 'tea'").iloc[0]
    assert values == pytest.approx(list(best[["score_low", "score", "score_high"]]), abs=0.02)


def test_every_section_fits_a_phone(open_report, click_ranking):
    details = click_ranking.summary.details | {"discounted_share": 0.125}
    summary = dataclasses.replace(click_ranking.summary, cautions=["Few users."], details=details)
    page = open_report(
        dataclasses.replace(click_ranking, summary=summary),
        {"viewport": {"width": 375, "height": 700}},
        previous=reverse_scores(click_ranking.scores),
    )
    expected = {
        "#cautions": "Few users.",
        "#risers": "7 → 1",
        "#fallers": "1 → 7",
        "#positions": "100%",
        "#discounted": "12.5%",
        "#rows": "272",
        "#convergence": f"converged in {summary.passes} passes",
    }
    for section, text in expected.items():
        assert text in page.inner_text(section)
    assert page.evaluate("document.documentElement.scrollWidth") == 375


PHONE, A4 = ({"viewport": {"width": width, "height": 800}} for width in (375, 690))


@pytest.mark.parametrize(("size", "media"), [(PHONE, "screen"), (A4, "print")], ids=["phone", "A4"])
def test_rank_ranges_and_bars_stay_visible(open_report, click_ranking, size, media):
    page = open_report(click_ranking, size, segment="tea")
    page.emulate_media(media=media)
    assert page.locator(".cr-board tbody td:nth-child(5):visible").count() == 7
    bar, tick = page.locator(".cr-bar i").first.evaluate(
        """i => ["::before", "::after"].map(part => parseFloat(getComputedStyle(i, part).width))"""
    )
    assert bar > 8 * tick
    assert page.evaluate("document.documentElement.scrollWidth") == size["viewport"]["width"]


def test_print_keeps_only_the_rows_on_screen(open_report, long_ranking):
    page = open_report(long_ranking)
    page.emulate_media(media="print")
    assert len(get_visible_items(page)) == 25
    assert "25 of this page's 40 rows" in page.inner_text("#print-note")
    page.emulate_media(media="screen")
    page.click("#show-more")
    page.emulate_media(media="print")
    assert len(get_visible_items(page)) == 40
    assert not page.is_visible("#print-note")


def test_segment_and_search_survive_reload_and_back(open_report, click_ranking):
    def get_state():
        selected = page.locator("#segment option:checked").inner_text()
        assert get_visible_segments(page) == [selected]
        return selected, page.input_value("#search"), get_visible_items(page)

    page = open_report(click_ranking)
    initial_state = get_state()
    page.select_option("#segment", index=2)
    page.locator("#search").press_sequentially("r ")
    expected = get_state()
    assert expected[0] != initial_state[0]
    assert 0 < len(expected[2]) < 7
    page.reload()
    assert get_state() == expected
    page.goto("about:blank")
    page.go_back()
    assert get_state() == expected
    page.go_back()  # typing added no history entries
    assert get_state() == initial_state
    page.go_forward()
    assert get_state() == expected


def test_segment_outside_the_page_is_named(open_report, click_ranking):
    page = open_report(click_ranking, segment="tea")
    expected = "“boots” is not among the segments on this page, which holds 1 of 2."
    page.fill("#search", "boots")
    assert expected in page.inner_text("#absent-segment")
    page.fill("#search", "tea")
    assert not page.is_visible("#absent-segment")
    page.goto(f"{page.url.partition('#')[0]}#segment=boots")
    assert expected in page.inner_text("#absent-segment")
    assert get_visible_items(page) == []
    page.click("#other-segments")
    assert get_visible_segments(page) == ["tea"]


def test_page_works_in_a_sandboxed_frame(browser, click_ranking):
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.set_content(
        f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(click_ranking.report())}"></iframe>'
    )
    frame = page.frame_locator("iframe")
    frame.locator("#segment").select_option(label="boots")
    frame.locator("#search").fill("rain")
    assert (get_visible_items(frame), errors) == (["rain-boots"], [])
    page.close()


def test_search_matches_words_in_any_order_and_either_apostrophe(open_report):
    names = ["Men's red boots", "Red boots, men\u2019s", "Men's blue boots"]
    page = open_report(fit_items(names))
    for query in ("boots men's red", "men\u2019s  RED", "red mens"):
        page.fill("#search", query)
        assert get_visible_items(page) == names[:2]


def test_long_labels_are_untruncated_and_searchable(open_report):
    names = [f"{'x' * 200} {word} {'y' * 200}" for word in ("needle", "hay", "straw")]
    page = open_report(fit_items(names), PHONE)
    page.fill("#search", "needle")
    assert get_visible_items(page) == names[:1]
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_bidirectional_controls_are_removed(open_report):
    page = open_report(fit_items(["\u2067שלום\u2069", "\u202bمرحبا\u202c", "plain"]))
    assert get_visible_items(page) == ["שלום", "مرحبا", "plain"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [("かき", "かき"), ("かぎ", "かぎ"), ("кои", "кои"), ("कल", "कल"), ("lodz", "Łódź")],
)
def test_search_ignores_only_optional_combining_marks(open_report, query, expected):
    page = open_report(fit_items(["かき", "かぎ", "кои", "кой", "कल", "कुल", "Łódź"]))
    page.fill("#search", query)
    assert get_visible_items(page) == [expected]


def test_search_finds_a_segment_by_its_name(open_report):
    games = pd.DataFrame(
        {"query": ["kettles", "rugs", "rugs"], "winner": ["a", "c", "d"], "loser": ["b", "d", "c"]}
    )
    page = open_report(cr.fit(games, cr.Pairs(segment="query")))
    page.fill("#search", "kettle")
    page.click("#other-segments")
    assert get_visible_items(page) == ["a", "b"]
    page.fill("#search", "Rugs")
    page.click("#open-segment")
    assert page.url.endswith("#segment=rugs")
    assert sorted(get_visible_items(page)) == ["c", "d"]


def test_only_log_odds_are_explained_as_odds(open_report, long_ranking):
    assert "odds of 2.7 to 1" in open_report(long_ranking).inner_text(".glossary")
    assert "odds" not in open_report(fit_items(list("abc"), model=cr.Borda())).inner_text(
        ".glossary"
    )


@pytest.mark.parametrize("width", [375, 660, 768])
def test_elo_labels_do_not_collide(open_report, click_ranking, width):
    page = open_report(
        click_ranking, {"viewport": {"width": width, "height": 800}}, scale="elo", segment="tea"
    )
    ends = page.locator(".cr-axis span").evaluate_all(
        """labels => labels.flatMap(label => {
            const text = new Range();
            text.selectNodeContents(label);
            return [text.getBoundingClientRect().left - 2, text.getBoundingClientRect().right + 2];
        })"""
    )
    assert len(ends) >= 6
    assert ends == sorted(ends)


def test_show_more_focuses_the_first_expanded_row(open_report, long_ranking):
    page = open_report(long_ranking)
    page.press("#show-more", "Enter")
    assert page.locator("tr:focus-within bdi").inner_text() == long_ranking.scores["item"][25]


def test_large_ranking_names_the_export_command_and_prints_few_pages(open_report):
    page = open_report(fit_items(list(range(3100))))
    assert "--output scores.csv" in page.inner_text("#omission")
    assert 1 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 4


def test_glossary_does_not_infer_a_tie_from_overlapping_ranges(open_report, long_ranking):
    glossary = open_report(long_ranking).inner_text(".glossary")
    assert "overlapping ranges, one may still be clearly ahead" in glossary
    assert "does not settle" not in glossary


def test_risers_include_the_largest_by_rank_gain_and_by_ratio(open_report):
    moves = {2: 20, 300: 900} | {rank: 4 * rank + 1 for rank in range(30, 60)}
    previous_ranks = np.arange(1, 1001)
    for rank, previous_rank in moves.items():
        previous_ranks[[rank - 1, previous_rank - 1]] = previous_rank, rank

    def assign_ranks(ranks):
        scores = ranking.scores.assign(rank=ranks, score=-1.0 * ranks)
        return scores.assign(score_high=scores["score"] + 0.01)

    ranking = fit_items(list(range(1000)))
    current = dataclasses.replace(ranking, table=assign_ranks(np.arange(1, 1001)))
    page = open_report(current, previous=assign_ranks(previous_ranks))
    risers = page.locator("#risers td:nth-child(2)").all_text_contents()
    assert (risers[0], risers[-1]) == ("900 → 300", "20 → 2")
    assert f"{len(risers)} of {len(moves)}" in page.inner_text("#risers .hint")
