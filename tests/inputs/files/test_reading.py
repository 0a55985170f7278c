"""Each variant of a file gives the clean file's rows, or an error that names the cause."""

import datetime
import gzip
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from coarsenrank.errors import CoarsenRankError, DataError
from coarsenrank.inputs.files.delimited import BATCH_ROWS
from coarsenrank.inputs.files.loading import ParseOptions, load_file
from coarsenrank.inputs.files.reading import read_file

CLEAN_CSV = 'winner,loser,weight\n007,NA,1.5\nCafé,"B, x",1200.25\n7,007,2\n'
ROWS = [("007", "NA", 1.5), ("Café", "B, x", 1200.25), ("7", "007", 2.0)]
SEMICOLONS = "winner;loser;weight\n007;NA;1,5\nCafé;B, x;1.200,25\n7;007;2\n"


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="votes.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def write_workbook(tmp_path):
    def write_sheets(edit=lambda workbook: None, **sheets):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
        edit(workbook)
        workbook.save(tmp_path / "votes.xlsx")
        return tmp_path / "votes.xlsx"

    return write_sheets


def load_pairs(path, **options):
    table, layout = load_file(path, options=ParseOptions(**options))
    layout = layout.resolve(table.column_names)
    columns = [table[name].to_pylist() for name in (layout.winner, layout.loser)]
    if layout.weight:
        columns.append([weight and float(weight) for weight in table[layout.weight].to_pylist()])
    return list(zip(*columns, strict=True))


CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "windows line ends": CLEAN_CSV.replace("\n", "\r\n"),
    "old mac line ends": CLEAN_CSV.replace("\n", "\r"),
    "no final newline": CLEAN_CSV.rstrip(),
    "decomposed accents": CLEAN_CSV.replace("é", "e\u0301"),
    "semicolons and decimal commas": SEMICOLONS,
    "spaces between thousands": SEMICOLONS.replace("1.200", "1\u00a0200"),
    "full-width digits": CLEAN_CSV.replace("1.5", "１．５"),
    "tabs": SEMICOLONS.replace(";", "\t"),
    "thousands commas": CLEAN_CSV.replace("1200.25", '"1,200.25"'),
    "excel's separator line": "sep=;\n" + SEMICOLONS,
    "title": "Votes, March\n\n" + CLEAN_CSV,
    "padded title": "Votes,,\n,,\n" + CLEAN_CSV,
    "title over two lines": '"Votes\nin March",,\n\n' + CLEAN_CSV,
    "title that is a column name": "Items\n" + CLEAN_CSV,
    "group names above the header": "Pair,Pair,Count\n" + CLEAN_CSV,
    "header case and spaces": CLEAN_CSV.replace("winner,loser,weight", " Winner ,LOSER,Weight "),
    "empty rows": CLEAN_CSV.replace("\n7", "\n\n,,\n   \n7") + ",,\n",
    "spaces after separators": CLEAN_CSV.replace("Café,", "Café, ").replace(",NA", ", NA "),
    "space before a quote": CLEAN_CSV.replace(",NA", ', "NA"'),
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separator on one row": CLEAN_CSV.replace("1.5", "1.5,"),
    "two exports joined": CLEAN_CSV.replace("\n7,", "\n\ufeffwinner,loser,weight\n7,"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_the_same_rows(variant, write_file):
    assert load_pairs(write_file(CSV_VARIANTS[variant])) == ROWS


def test_gzip_file_with_uppercase_extension_is_read(write_file):
    assert load_pairs(write_file(gzip.compress(CLEAN_CSV.encode()), "VOTES.CSV.GZ")) == ROWS


def test_quotes_and_line_breaks_in_values_are_preserved(write_file):
    path = write_file('winner,loser\n5" nail,"two\nlines"\n"say ""hi""" ,B\n')
    assert load_pairs(path) == [('5" nail', "two\nlines"), ('say "hi"', "B")]


def test_space_after_a_quote_is_allowed_before_a_multiline_value(write_file):
    assert load_pairs(write_file('winner,loser\n"A" ,"two\nlines"\n')) == [("A", "two\nlines")]


def test_rows_keep_their_order_across_batches(write_file):
    rows = [(str(index), "B" if index % 7 else None) for index in range(2 * BATCH_ROWS + 1)]
    text = "\n".join(",".join(filter(None, row)) for row in rows)
    assert load_pairs(write_file(f"winner,loser\n{text}")) == rows


def test_float_formatted_integer_ids_match_integer_ids(write_file):
    assert load_pairs(write_file("winner,loser\n10,2.0\n2,10.0\n2,\n")) == [
        ("10", "2"),
        ("2", "10"),
        ("2", None),
    ]
    assert load_pairs(write_file("winner,loser\n1.5,2.0\n2.0,1.0\n")) == [
        ("1.5", "2.0"),
        ("2.0", "1.0"),
    ]
    table, _ = load_file(write_file('shown,chosen\n"[1, 2]",1.0\n"[1, 2]",\n'))
    assert table["chosen"].to_pylist() == [["1"], None]


def test_json_integer_ids_become_text_if_other_ids_are_text(write_file):
    path = write_file('{"winner": 7, "loser": "a"}\n{"winner": 8, "loser": 7}\n', "votes.jsonl")
    assert load_pairs(path) == [("7", "a"), ("8", "7")]


def test_short_row_is_padded_with_nulls(write_file):
    assert load_pairs(write_file("winner,loser\nA,B\nC\n")) == [("A", "B"), ("C", None)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file is empty"),
        ("winner,loser\n", "no rows"),
        ("Title\n\nwon,lost\nA,B\nB,A\n", "columns 'won', 'lost'.*winner: won"),
        ("won;lost\nA,x;B,y\nB;A\n", "columns 'won', 'lost'"),
        ("winner,loser\nA,B\nA,B, x\n", "line 3 has 3 values but the header has 2"),
        ('winner,loser\nA,"B\nC,D\n', "line 2 opens a quote"),
        ('winner\tloser\nA\t"B\nB\tC\nC\t"D"\nA\tC\n', "line 2 opens a quote"),
        ('winner,loser\n"A,B\nC,D', "line 2 opens a quote"),
        ("WINNER,loser,Winner\nA,B,C\n", "WINNER"),
        (CLEAN_CSV.encode("cp1252"), "line 3 is not utf-8 text.*--encoding cp1252"),
        ('winner,loser,weight\nA,B,"1,234"\n', "1,234 in column 'weight'.*--decimal"),
        ("winner;loser;weight\nA;B;1.234\n", "1.234 in column 'weight'.*--decimal"),
        ("winner\tloser\tweight\nA\tB\t1.234\nA\tB\t1,5\n", "1.234 in column.*--decimal"),
        ("winner;loser;weight\nA;B;1.5\nA;B;1,5\n", "mixes decimal points and commas"),
    ],
)
def test_malformed_or_ambiguous_csv_error_names_the_cause(content, cause, write_file):
    with pytest.raises(DataError, match=cause):
        load_file(write_file(content))


def test_parse_options_resolve_ambiguous_encoding_and_decimal_mark(write_file):
    assert load_pairs(write_file(CLEAN_CSV.encode("cp1252")), encoding="cp1252") == ROWS
    path = write_file("winner;loser;weight\nA;B;1.234\n")
    assert load_pairs(path, decimal=".") == [("A", "B", 1.234)]
    assert load_pairs(path, decimal=",") == [("A", "B", 1234)]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("votes.xls", "save it as"),
        ("votes.xlsx", "not an .xlsx workbook"),
        ("votes.parquet", "Parquet"),
        ("votes.jsonl", "line 1 is not valid JSON"),
        ("votes.soc", "line 1 is not a PrefLib order"),
        ("votes.csv.gz", "cannot read"),
    ],
)
def test_content_that_contradicts_the_extension_is_rejected(name, cause, write_file):
    with pytest.raises(DataError, match=cause):
        read_file(write_file(CLEAN_CSV, name))


def test_excel_header_is_found_below_title_and_after_notes_sheet(write_workbook):
    table = [[None, *row] for row in [("Winner", "Loser", "Weight"), ROWS[0], (), *ROWS[1:]]]
    path = write_workbook(Notes=[["Exported", "March"]], Data=[["Votes"], [], *table])
    assert load_pairs(path) == ROWS


def test_excel_ids_match_the_displayed_values(write_workbook):
    def pad_with_zeros(workbook):
        workbook["Data"]["A2"].number_format = "000"

    rows = [["winner", "loser"], [7, 7], ["NA", 8.0], ["#N/A", 7]]
    assert load_pairs(write_workbook(pad_with_zeros, Data=rows)) == [
        ("007", "7"),
        ("NA", "8"),
        (None, "7"),
    ]


def test_excel_number_in_a_column_with_dates_stays_a_number(write_workbook):
    rows = [["winner", "loser"], [datetime.date(2026, 1, 2), "A"], [7, "A"]]
    assert load_pairs(write_workbook(Data=rows))[1] == ("7", "A")


def test_excel_with_two_tables_requires_the_sheet_option(write_workbook):
    path = write_workbook(March=[["winner", "loser"]], April=[["winner", "loser"], ["B", "A"]])
    with pytest.raises(DataError, match=r"March, April.*--sheet"):
        load_file(path)
    with pytest.raises(CoarsenRankError, match="no sheet 'May'"):
        load_pairs(path, sheet="May")
    assert load_pairs(path, sheet="april") == [("B", "A")]


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize(
    ("written", "read"),
    [
        (["007", "NA"], ["007", "NA"]),
        ([7, 8], [7, 8]),
        ([7, "007"], ["7", "007"]),
        (["2026-03-01", "2026-03-02"], ["2026-03-01", "2026-03-02"]),
        ([2**64 - 1, 2**64 - 2], [str(2**64 - 1), str(2**64 - 2)]),
    ],
)
def test_json_ids_are_not_altered(written, read, as_array, write_file):
    records = [{"winner": written[0], "loser": written[1]}]
    records.append({"loser": written[0], "winner": written[1]})
    text = json.dumps(records, indent=1) if as_array else "\n\n".join(map(json.dumps, records))
    assert load_pairs(write_file(text, "votes.json")) == [tuple(read), tuple(read[::-1])]


@pytest.mark.parametrize(
    "text",
    [
        '{"winner": "a", "loser": "b"}\n{"winner": \n',
        '{"winner": "a"}\n{"winner": \n{"winner": "b"}\n{"winner": "c"}\n',
        '[{"winner": "a"},\n{"winner": b}]',
    ],
)
def test_json_error_names_the_invalid_line(text, write_file):
    with pytest.raises(DataError, match="line 2 is not valid JSON"):
        read_file(write_file(text, "votes.json"))


def test_json_lines_concatenated_without_a_newline_are_read(write_file):
    record = '{"winner": "a", "loser": "b"}'
    assert load_pairs(write_file(f"{record}\n{record}{record}", "votes.jsonl")) == [("a", "b")] * 3


def test_nested_json_ids_that_resemble_dates_stay_text(write_file):
    record = {"game": {"winner": "2026-03-01", "loser": "2026-03-02"}}
    assert read_file(write_file(json.dumps(record), "votes.jsonl")).to_pylist() == [record]


def test_parquet_directory_keeps_partitions_and_added_columns(tmp_path):
    for day, extra in [("a", {}), ("b", {"weight": [3]})]:
        (tmp_path / f"day={day}").mkdir()
        table = pa.table({"winner": [1], "loser": [2], **extra})
        pq.write_table(table, tmp_path / f"day={day}" / "part-0.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert read_file(tmp_path).select(["winner", "day", "weight"]).to_pylist() == [
        {"winner": 1, "day": "a", "weight": None},
        {"winner": 1, "day": "b", "weight": 3},
    ]
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta table"):
        read_file(tmp_path)


PREFLIB = """\
# NUMBER VOTERS: 5
# ALTERNATIVE NAME 1: Tea: green
# ALTERNATIVE NAME 2: Other
# ALTERNATIVE NAME 3: Other
3: 2,{1, 3}
2: 1
"""


def test_preflib_orders_become_weighted_rankings(write_file):
    rows = read_file(write_file(PREFLIB, "poll.toi")).to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        (5, "Other (2)", 1, 3),
        (5, "Tea: green", 2, 3),
        (5, "Other (3)", 2, 3),
        (6, "Tea: green", 1, 2),
    ]


@pytest.mark.parametrize(
    ("last_line", "cause"), [("", "add up to 3"), ("2: 4", "ranks 4"), ("2: {1", "line 6")]
)
def test_malformed_preflib_is_rejected(last_line, cause, write_file):
    with pytest.raises(DataError, match=cause):
        read_file(write_file(PREFLIB.replace("2: 1", last_line), "poll.toi"))


def test_real_preflib_weights_sum_to_declared_voter_count(datasets):
    paths = sorted((datasets / "preflib_samples").iterdir())
    assert paths
    for path in paths:
        table = read_file(path).to_pandas()
        voters = table.groupby("ranking_id")["weight"].first().sum()
        assert f"# NUMBER VOTERS: {voters}\n" in path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "cell",
    [
        '["007", "b c", "d"]',
        "['007', 'b c', 'd']",
        "['007' 'b c'\n 'd']",
        "[007, b c, d]",
        "007 > b c > d",
        "007|b c|d",
        "007;b c;d;",
        "007, b c, d",
    ],
)
def test_list_cell_is_split_in_every_syntax(cell, write_file):
    quoted = cell.replace('"', '""')
    table, _ = load_file(write_file(f'user_id,items\nu,"{quoted}"\nv,\n'))
    assert table["items"].to_pylist() == [["007", "b c", "d"], None]


def test_unbracketed_cell_among_bracketed_lists_is_one_item(write_file):
    table, _ = load_file(write_file("user_id;items\nu;[a, b]\nu;n/a\nu;[b, a]\nu;[]\n"))
    assert table["items"].to_pylist() == [["a", "b"], ["n/a"], ["b", "a"], []]


def test_ids_inside_json_lists_are_normalized(write_file):
    record = {"shown": ["e\u0301 ", "b"], "chosen": "e\u0301 "}
    table, _ = load_file(write_file(json.dumps(record), "shown.jsonl"))
    assert table.to_pylist() == [{"shown": ["é", "b"], "chosen": ["é"]}]


def test_single_list_column_needs_no_quotes(write_file):
    table, _ = load_file(write_file("items\na,b,c\nb,a\n"))
    assert table["items"].to_pylist() == [["a", "b", "c"], ["b", "a"]]


def test_chosen_column_uses_the_separator_of_shown(write_file):
    table, _ = load_file(write_file('shown,chosen\n"a, x|b","a, x"\nb|c|d,c|d\nb|c,\n'))
    assert table["chosen"].to_pylist() == [["a, x"], ["c", "d"], None]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("a, x|b, y", "--list-separator"),
        ("a b c", "--list-separator"),
        ("a > b = c", "ties"),
        ("[[1, 2], 3]", "not a flat list"),
        ("[1 2 ... 9]", "not a flat list"),
    ],
)
def test_ambiguous_list_cells_are_rejected(cell, cause, write_file):
    with pytest.raises(DataError, match=cause):
        load_file(write_file(f'user_id,items\nu,"{cell}"\n'))


def load_times(write_file, *texts, **options):
    path = write_file("winner;loser;day\n" + "".join(f"A;B;{text}\n" for text in texts))
    table, _ = load_file(path, {"time": "day"}, ParseOptions(**options))
    return [time.replace(tzinfo=None) for time in table["day"].cast(pa.timestamp("s")).to_pylist()]


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S UTC", "%Y/%m/%d", "%d/%m/%Y"),
        *("%m/%d/%y", "%d.%m.%Y %H:%M", "%d %b %Y", "%B %d, %Y", "%m/%d/%Y %I:%M %p"),
    ],
)
def test_date_formats_are_inferred(date_format, write_file):
    days = [datetime.datetime(2026, 3, 2), datetime.datetime(2026, 1, 31)]
    assert load_times(write_file, *(day.strftime(date_format) for day in days)) == days


def test_ambiguous_dates_require_date_format(write_file):
    with pytest.raises(DataError, match=r"01/02/2026.*day first or month first.*--date-format"):
        load_times(write_file, "01/02/2026")
    with pytest.raises(DataError, match="'soon' in column 'day'"):
        load_times(write_file, "2026-03-01", "soon")
    assert load_times(write_file, "01/02/2026", date_format="%d/%m/%Y") == [
        datetime.datetime(2026, 2, 1)
    ]


@pytest.mark.parametrize(
    "text",
    ['winner loser\n"A 1" B\nB C\n', 'Results\n\n  winner   loser \n  "A 1"    B\n  B        C\n'],
)
def test_space_delimited_columns_are_read(text, write_file):
    assert load_pairs(write_file(text, "votes.txt")) == [("A 1", "B"), ("B", "C")]


def test_short_space_delimited_row_is_rejected(write_file):
    with pytest.raises(DataError, match="line 3 lacks a value"):
        load_file(write_file("winner loser\nA B\nC\n"))


def test_legacy_preflib_format_gives_the_same_rows(write_file):
    legacy = "3\n1,Tea: green \n2,Other \n3,Other \n5,5,2\n3,2,{1,3}\n2,1\n"
    columns = ["item", "rank", "weight"]
    actual, expected = (
        read_file(write_file(text, "poll.toi")).select(columns) for text in (legacy, PREFLIB)
    )
    assert actual.to_pylist() == expected.to_pylist()


def test_single_item_preflib_orders_default_to_unranked_last(write_file):
    assert load_file(write_file(PREFLIB, "poll.toi"))[1].unranked == "last"
    assert (
        load_file(write_file(PREFLIB, "poll.toi"), {"unranked": "ignored"})[1].unranked == "ignored"
    )
    assert (
        load_file(write_file(PREFLIB.replace("2: 1", "2: 1,2"), "poll.toi"))[1].unranked
        == "ignored"
    )


@pytest.mark.parametrize(
    "header",
    [
        "Respondent ID,Rank them,\n,Tea,Juice",
        'StartDate,Q1_1,Q1_2\nStart Date,Rank them - Tea,Rank them - Juice\n"{""ImportId"":1}",x,x',
    ],
)
def test_multirow_questionnaire_header_is_merged(header, write_file):
    table, layout = load_file(write_file(f"{header}\n71,1,2\n72,2,1\n"))
    assert (len(table), layout.ranks) == (2, ("Rank them - Tea", "Rank them - Juice"))
