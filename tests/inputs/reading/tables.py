"""Test tables in every supported shape, each with the rankings that it encodes."""

import io

import pandas as pd

import coarsenrank as cr


def parse_table(text):
    """Parse CSV text whose rows are separated by ` / ` or newlines."""
    rows = text.replace(" / ", "\n").strip().splitlines()
    return pd.read_csv(
        io.StringIO("\n".join(map(str.strip, rows))), keep_default_na=False, na_values=""
    )


def fit_reference_scores(*lists, **options):
    """Fit rankings such as `"A BC"`, in which A is above the tied B and C."""
    rows = [
        (number, item, rank)
        for number, tiers in enumerate(lists)
        for rank, tier in enumerate(tiers.split())
        for item in tier
    ]
    return fit_scores(pd.DataFrame(rows, columns=["ranking_id", "item", "rank"]), **options)


def fit_plackett_luce(data, layout=None, **options):
    return cr.fit(data, layout, cr.PlackettLuce(), **options)


def fit_scores(data, layout=None, **options):
    return fit_plackett_luce(data, layout, **options).scores.set_index("item")["score"].to_dict()


# (home, away, result), where result is 0 for a home win, 1 for an away win and 2 for a draw.
GAMES = [
    ("P", "Q", 0),
    ("Q", "P", 1),
    ("P", "R", 2),
    ("R", "Q", 0),
    ("Q", "R", 0),
    ("R", "P", 0),
    ("P", "R", 0),
]
GAME_LISTS = ["P Q", "P Q", "PR", "R Q", "Q R", "R P", "P R"]


def build_games(names, *results):
    """`results` holds, for each further column, its value on a home win, an away win and a draw."""
    rows = [(home, away, *(values[result] for values in results)) for home, away, result in GAMES]
    return pd.DataFrame(rows, columns=names.split(","))


def build_wins(**draw):
    rows = [(b, a, result) if result == 1 else (a, b, result) for a, b, result in GAMES]
    frame = pd.DataFrame(rows, columns=["winner", "loser", "result"])
    return frame.assign(
        **{name: frame["result"].map(dict(enumerate(values))) for name, values in draw.items()}
    ).drop(columns="result")


VOTES = {
    "H, D, A": build_games("HomeTeam,AwayTeam,FTR", "HAD"),
    "words for home and away": build_games("home,away,result", ["Home", "away", "DRAW"]),
    "1, X, 2": build_games("Team 1,Team 2,result", "12x"),
    "chess": build_games("White,Black,Result", ["1-0", "0-1", "1/2-1/2"]),
    "chess in fractions": build_games("white,black,result", ["1 - 0", "0 - 1", "½-½"]),
    "colors": build_games("white_id,black_id,winner", ["white", "black", "draw"]),
    "a score in one cell": build_games("home,away,result", ["10:9", "0:3", "2:2"]),
    "W, L, D": build_games("player_a,player_b,result", "WLD"),
    "column names as labels": build_games(
        "option_a,option_b,winner", ["option_a", "option_b", "tie"]
    ),
    "points": build_games("left,right,outcome", [1, 0, 0.5]),
    "two scores": build_games("home_team,away_team,home_goals,away_goals", [10, 0, 1], [9, 2, 1]),
    "two scores as text": build_games(
        "team1,team2,score1,score2", ["10", "0", "1"], ["9", "2", "1"]
    ),
    "a flag for each result": build_games(
        "model_a,model_b,winner_model_a,winner_model_b", [1, 0, 0], [0, 1, 0]
    ),
    "a flag beside an empty outcome": build_games(
        "left,right,outcome,is_tie", ["a", "b", None], [0, 0, 1]
    ),
    "a draw flag": build_wins(draw=[False, False, True]),
    "a draw flag by another name": build_wins(Tied=["no", "no", "yes"]),
}

FULL = ["A B C", "B A C", "C A B", "A C B"]
SHORT = ["A BC", "B A C", "C AB", "B AC"]
TIED = ["A BC", "B A C", "AC B"]
RANKINGS = {
    "a column for each rank": (parse_table("1st,2nd,3rd / A,B,C / B,A,C / C,A,B / A,C,B"), FULL),
    "ranks in words": (
        parse_table("Second pick,First pick,Third pick / B,A,C / A,B,C / A,C,B / C,A,B"),
        FULL,
    ),
    "ballots": (
        parse_table("Rank 1,Rank 2,Rank 3 / A,Undervote, / B,skipped,A / overvote,C,C / B,, / ,,"),
        SHORT,
    ),
    "ballots with ties": (
        parse_table("choice_1,choice_2,choice_3 / A,B=C, / B,A,C / A=C,B,"),
        TIED,
    ),
    "a rank that nobody used": (parse_table("1st,2nd,3rd / A,, / B,A, / C,, / B,,"), SHORT),
    "a form's grid": (
        parse_table("Q [A],Q [B],Q [C],age / 1,2,3,1 / 2,1,3,2 / 2,3,1,2 / 1,3,2,1"),
        FULL,
    ),
    "a grid in words": (
        parse_table("Q - A,Q - B,Q - C / 1st,2nd,3rd / 2nd,1st,3rd / 2nd,3rd,1st / 1st,3rd,2nd"),
        FULL,
    ),
    "a grid with gaps": (parse_table("id,A,B,C / w,1,, / x,2,1, / y,,,1 / z,,1,"), SHORT),
    "text": (parse_table("items / A > B > C / B>A>C / C > A > B / A>C>B"), FULL),
    "ties in text": (parse_table("items / A > B = C / B>A>C / A=C > B"), TIED),
    "ties as arrays": (
        pd.DataFrame({"items": [[["A"], ["B", "C"]], [["B"], ["A"], ["C"]], [["A", "C"], ["B"]]]}),
        TIED,
    ),
    "best and worst": (
        parse_table(
            "Option 1,Option 2,Option 3,Option 4,Best,Worst / "
            "A,B,C,D,A,D / D,C,B,A,D,B / C,B,A,,B,A / A,B,C,D,C,"
        ),
        ["A BC D", "D AC B", "B C A", "C ABD"],
    ),
    "rank labels": (
        parse_table(
            "ranking_id,item,rank / 1,A,1st / 1,B,T2 / 1,C,=2 / "
            "2,B,1. / 2,A,2 / 2,C,Ret / 2,D,DNS / 3,A,1 / 3,C,1 / 3,B,dsq"
        ),
        TIED,
    ),
    "an array of structs": (
        pd.DataFrame(
            {
                "field": [
                    [{"item": item, "rank": rank} for rank, item in enumerate(order.split())]
                    for order in FULL
                ]
            }
        ),
        FULL,
    ),
    "an array of wins": (
        pd.DataFrame(
            {
                "day": [1, 2, 3],
                "games": [
                    [{"winner": a, "loser": b} for a, b in day]
                    for day in (["AB", "BA"], [], ["AB"])
                ],
            }
        ),
        ["A B", "B A", "A B"],
    ),
}
SHAPES = {name: (data, GAME_LISTS) for name, data in VOTES.items()} | RANKINGS

IMPRESSIONS = ["Ab"] * 6 + ["aB"] * 3 + ["Ba"] * 12 + ["bA"] * 2


def build_impressions(position="position", first_position=1, **columns):
    """Build a click log from `IMPRESSIONS`, in which an uppercase item was clicked."""
    rows = [
        (number, item.upper(), index, item.isupper())
        for number, page in enumerate(IMPRESSIONS)
        for index, item in enumerate(page, start=first_position)
    ]
    return pd.DataFrame(rows, columns=["impression_id", "item", position, "clicked"]).assign(
        **columns
    )


def build_nested_impressions():
    by_page = build_impressions().groupby("impression_id")[["item", "position", "clicked"]]
    results = [page.to_dict("records") for _, page in by_page]
    context = [{"geo": {"country": "DE"}, "query": "a|b"}] * len(results)
    return pd.DataFrame({"results": results, "context": context})
