import csv
import io
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamnb.consumers.files.known import KnownFields
from streamnb.consumers.files.options import FileOptions
from streamnb.consumers.files.read import read_logs
from streamnb.consumers.formats.decode import MAX_MESSAGE_BYTES
from streamnb.errors import StreamnbError
from streamnb.support.packing import unpack

CLEAN = 'id,text,amount,vip,label\n007,"hi, you",1234.5,true,a\n008,退款,-2,false,1\n'
MESSAGES = [
    {"id": "007", "text": "hi, you", "amount": 1234.5, "vip": True, "label": "a"},
    {"id": "008", "text": "退款", "amount": -2, "vip": False, "label": "1"},
]
HEADER, FIRST, SECOND = CLEAN.splitlines(keepends=True)


def separated(separator):
    return CLEAN.replace(",", separator).replace(f"hi{separator}", "hi,")


VARIANTS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "semicolons": separated(";"),
    "tabs": separated("\t"),
    "bars": separated("|"),
    "spaces around separators": separated(" , "),
    "decimal comma": separated(";").replace("1234.5", "1234,5"),
    "thousands points": separated(";").replace("1234.5", "1.234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands spaces": CLEAN.replace("1234.5", '"1\u00a0234,5"'),
    "currency": CLEAN.replace("1234.5", '"$1,234.50"').replace("-2", "-$2"),
    "brackets": CLEAN.replace("-2", "(2)"),
    "minus sign": CLEAN.replace("-2", "−２"),
    "exponent": CLEAN.replace("1234.5", "1.2345E+03"),
    "capital booleans": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "header case": "ID ,text, amount,vip,Label\n" + FIRST + SECOND,
    "empty rows": "\n" + HEADER + ",,,,\n" + FIRST + "  \n\n" + SECOND + ",,,,\n\n",
    "title": "Tickets, March\n\n" + CLEAN,
    "padded title": "Tickets,,,,\nExported,today,,,\n,,,,\n" + CLEAN,
    "sep line": "sep=;\n" + separated(";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": HEADER + (FIRST + SECOND).replace("\n", ",\n"),
    "trailing separator in header": HEADER.replace("\n", ",\n") + FIRST + SECOND,
    "row numbers": f",{HEADER}0,{FIRST}1,{SECOND}",
    "files joined": HEADER + FIRST + HEADER + SECOND,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_as_it_is_saved_reads_like_a_clean_one(read, variant):
    result = read(VARIANTS[variant], "log")
    assert (result.messages, result.bad) == (MESSAGES, [])


@pytest.mark.parametrize("marker", ["", "?", "NA", "n/a", "NaN", "null", "-", "#DIV/0!"])
def test_missing_numbers(read, marker):
    assert read(f"n,label\n{marker},a\n2,b\n").messages == [{"label": "a"}, {"n": 2, "label": "b"}]


def test_missing_markers_are_words_among_words(read):
    messages = read("region,label\nNA,a\nEU,a\n?,a\nAPAC,a\n12,a\n12e4567,a\n").messages
    assert [message["region"] for message in messages] == ["NA", "EU", "?", "APAC", 12, "12e4567"]


@pytest.mark.parametrize("cell", ["0.1", "1e-99", "0.30000000000000004", "9" * 25, "+5.", "-.5"])
def test_numbers_are_read_exactly(read, cell):
    assert read(f"n,label\n{cell},a\n").messages[0]["n"] == float(cell)


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_an_ambiguous_number_needs_a_flag_or_a_neighbour(read, cell, point, comma):
    table = f"n;label\n7;a\n{cell};a\n"
    with pytest.raises(StreamnbError, match=f"line 3: '{cell}' is .* --decimal"):
        read(table)
    assert read(table, decimal="point").messages[1]["n"] == point
    assert read(table, decimal="comma").messages[1]["n"] == comma
    assert read(table + "0,5;a\n").messages[1]["n"] == comma


def test_a_late_change_of_decimal_mark_is_not_misread(read):
    result = read("n;label\n" + "1.5;a\n" * 100 + "2,5;a\n")
    [(line, raw, reason)] = result.bad
    assert (line, raw) == (102, b"2,5;a")
    assert "--decimal" in reason


def test_bad_rows_are_named_by_line(read):
    result = read(b'text,label\n"two\nlines",a\n\nshort\nx,y,z\ncaf\xe9,a\n"open,b\nlast,b\n')
    assert [message["text"] for message in result.messages] == ["two\nlines", '"open', "last"]
    assert result.places == [2, 8, 9]
    assert [bad[:2] for bad in result.bad] == [(5, b"short"), (6, b"x,y,z"), (7, b"caf\xe9,a")]
    assert "--encoding" in result.bad[2][2]


def test_stray_quotes_lose_no_rows(read):
    texts = ['"Never closed', "plain", 'a 5" disk', '"Hi" she said', '"Opens', 'and closes"']
    result = read("".join(f"a\t{text}\n" for text in texts), "log", columns="label,text")
    assert [message["text"] for message in result.messages] == texts


def test_a_huge_row_is_rejected_alone(read):
    result = read(f'text,label\n"{"x" * 2 * MAX_MESSAGE_BYTES}",a\nfine,b\n')
    assert (result.messages, result.places) == ([{"text": "fine", "label": "b"}], [3])
    assert "too large" in result.bad[0][2]


def test_a_wide_table_comes_in_small_batches(tmp_path):
    names = [f"{'long name ' * 20}{n}" for n in range(2000)]
    (tmp_path / "a.csv").write_text(",".join(names) + "\n" + ("1," * 1999 + "1\n") * 99)
    batches = list(read_logs([str(tmp_path / "a.csv")], FileOptions()))
    assert sum(batch.size for batch in batches) == 99
    assert max(len(batch.messages) for batch in batches) < 10 * 2**20


def test_one_column_keeps_its_commas(read):
    result = read("text\nhello, you\nbye\n", known=KnownFields(others=["text"]))
    assert result.messages == [{"text": "hello, you"}, {"text": "bye"}]


def test_columns_replace_a_header(read):
    expected = [{"x": 1, "label": "a"}]
    assert read("1,a\n", columns="x,label").messages == expected
    assert read("X,Label\n1,a\n", columns="x,label").messages == expected
    assert read("v1,v2\n1,a\n", columns="x,label", skip_lines=1).messages == expected


def test_a_header_that_columns_would_turn_into_data_is_pointed_out(read, caplog):
    known = KnownFields(required={"label": "--label"})
    read("1,a\n2,b\n" * 20, columns="x,label", known=known)
    assert not caplog.text
    read("v1,v2\n" + "1,a\n2,b\n" * 20, columns="x,label", known=known)
    assert "line 1 is read as data" in caplog.text


def test_blank_lines_at_the_top_hide_nothing(read):
    assert read("\n \n").messages == []
    assert len(read("\n" * 100_000 + CLEAN).bad) == 3


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLEAN, {"skip_lines": 9}, "no header"),
        ("v1,v2\na,b\n", {}, "no column 'label'. Its columns are 'v1', 'v2'.*--label.*--columns"),
        ("x,x,label\n1,2,a\n", {}, "two columns named 'x'"),
        ("1,2,a\n", {"columns": "x,label"}, "--columns names 2 columns"),
        ("1,a\n", {"columns": "x,y,label"}, "--columns names 3 columns"),
        (CLEAN.encode("utf-16"), {}, "--encoding"),
        (CLEAN.encode("utf-16-le"), {}, "--encoding"),
    ],
    ids=range(7),
)
def test_a_table_that_cannot_be_understood_names_the_cause(read, content, options, cause):
    with pytest.raises(StreamnbError, match=cause):
        read(content, known=KnownFields(required={"label": "--label"}), **options)


def test_later_files_take_the_first_spelling_of_a_column(tmp_path):
    (tmp_path / "a.csv").write_text("Unit Price,label\n1,a\n")
    (tmp_path / "b.tsv").write_text("LABEL\tunit_price\na\t1\n")
    batches = read_logs([str(path) for path in sorted(tmp_path.iterdir())], FileOptions())
    assert [unpack(batch.messages) for batch in batches] == [[{"Unit Price": 1, "label": "a"}]] * 2


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), max_examples=60)
@given(
    rows=st.lists(st.tuples(*[st.text('a,;" \n\r好', max_size=6)] * 2), max_size=5),
    separator=st.sampled_from(",;"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    bad_row=st.booleans(),
)
def test_whatever_the_csv_module_writes_is_read_back(read, rows, separator, quoting, bad_row):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, quoting=quoting)
    writer.writerows([("id", "ts", "label"), *((*row, "a") for row in rows), ["bad"] * bad_row])
    result = read(file.getvalue())
    found = [(message.get("id", ""), message.get("ts", "")) for message in result.messages]
    assert found == [tuple(cell.strip(" ") for cell in row) for row in rows]
    assert len(result.bad) == bad_row


@settings(
    derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), max_examples=150
)
@given(body=st.text('a1.,\t"" \n\r', max_size=25), separator=st.sampled_from(",\t"))
def test_any_text_reads_the_same_with_or_without_a_bad_row_beside_it(read, body, separator):
    table = f"id{separator}label\n{body}\n"
    assert read(table + "bad\n").messages == read(table).messages


ADULT_COLUMNS = ",".join([*"abcdefghijklmn", "label"])


@pytest.mark.parametrize(
    ("name", "options", "label", "counts"),
    [
        ("SMSSpamCollection", {"columns": "label,text"}, "label", {"ham": 4827, "spam": 747}),
        ("spam.csv", {"encoding": "latin-1"}, "v1", {"ham": 4825, "spam": 747}),
        ("dianping_gb18030.csv", {"encoding": "gb18030"}, "star", dict.fromkeys("1245", 500)),
        ("adult.data", {"columns": ADULT_COLUMNS}, "label", {"<=50K": 24720, ">50K": 7841}),
    ],
)
def test_published_files_give_their_true_counts(shared_data, name, options, label, counts):
    path = str(shared_data / "raw" / name)
    batches = read_logs([path], FileOptions(**options), KnownFields([label]))
    assert Counter(m[label] for batch in batches for m in unpack(batch.messages)) == counts
