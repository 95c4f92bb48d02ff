"""Functions, through `tranche.test`. `python/check` runs these against the installed wheel."""

import json
import textwrap
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import tranche

EXAMPLES = Path(__file__).parents[2] / "examples"
HEAD = "import pyarrow as pa, pyarrow.compute as pc, tranche\n"


@pytest.fixture
def job(tmp_path):
    def write(code, sql, schema="id BIGINT, s TEXT", top="", source=""):
        (tmp_path / "functions.py").write_text(HEAD + textwrap.dedent(code))
        (path := tmp_path / "job.toml").write_text(
            f'name = "j"\ncheckpoint = "c"\npython = "functions.py"\nsql = {json.dumps(sql)}\n{top}\n'
            f'[kafka]\n"bootstrap.servers" = "${{NOT_SET}}"\n[sink]\ntype = "discard"\n'
            f'[source.t]\ntopics = ["t"]\nformat = "json"\nschema = "{schema}"\n{source}'
        )
        return path

    return write


ROWS = [{"id": 1, "s": "añb 1"}, {"id": 2, "s": None}, {"id": 3, "s": "longer than twelve bytes 33"}]


@pytest.mark.parametrize(
    ("options", "body"),
    [
        ("", "pc.utf8_upper(s)"),
        ("polars=True", "s.str.to_uppercase()"),
        ("polars=True", "s.str.to_uppercase().cast(__import__('polars').Categorical)"),
        ("rows=True", "s and s.upper()"),
        ("", "[text and text.upper() for text in s.to_pylist()]"),
    ],
)
@pytest.mark.parametrize("dialect", ["datafusion", "spark"])
def test_each_form_gives_the_same(job, options, body, dialect):
    code = f"@tranche.function(returns='TEXT', {options})\ndef shout(s): return {body}"
    table = tranche.test(job(code, "SELECT shout(s) AS loud FROM t", top=f'dialect = "{dialect}"'), t=ROWS)
    assert table.schema == pa.schema([("loud", pa.string())])
    assert table["loud"].to_pylist() == [row["s"] and row["s"].upper() for row in ROWS]


@pytest.mark.parametrize("options", ["", "rows=True", "polars=True"])
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("BOOLEAN", True),
        ("SMALLINT", -3),
        ("DOUBLE", 0.1),
        ("DECIMAL(30,10)", Decimal("12345678901234567890.0123456789")),
        ("DATE", date(2024, 2, 29)),
        ("TIMESTAMP", datetime.fromisoformat("2024-03-01T01:02:03.456789+00:00")),
        ("BYTEA", b"\x00\xff"),
        ("ARRAY<STRUCT<word TEXT, n INT>>", [{"word": "é", "n": 1}, None]),
        ("MAP<TEXT, BIGINT>", {"a": 1, "b": None}),
    ],
)
def test_a_value_of_any_type_comes_back_whole(job, kind, value, options):
    code = f"@tranche.function(returns='{kind}', {options})\ndef same(v): return v"
    table = tranche.test(job(code, "SELECT same(v) AS v FROM t", f"v {kind}"), t=[{"v": value}, {}])
    assert table["v"].to_pylist(maps_as_pydicts="strict") == [value, None]


def test_an_array_gives_several_rows_and_constants_are_arrays(job):
    code = "@tranche.function(returns='ARRAY<TEXT>', rows=True)\ndef words(s, at): return s.split(at) if s else []"
    table = tranche.test(job(code, "SELECT id, unnest(words(s, 'ñ')) AS word FROM t"), t=pa.Table.from_pylist(ROWS[:2]))
    assert table.to_pylist() == [{"id": 1, "word": "a"}, {"id": 1, "word": "b 1"}]


DIGITS = """
    @tranche.function(returns="BIGINT", rows=True)
    def digits(text):
        if text is None:
            raise {}("no text")
        return sum(map(str.isdigit, text))
"""


def test_only_bad_row_blames_a_row(job, capfd):
    sql, skip = "SELECT id, digits(s) AS n FROM t", 'on_bad_record = "skip"'
    table = tranche.test(job(DIGITS.format("tranche.BadRow"), sql, source=skip), t=ROWS)
    assert table.to_pylist() == [{"id": 1, "n": 1}, {"id": 3, "n": 2}]
    assert "line 2: digits: no text" in capfd.readouterr().err
    with pytest.raises(tranche.JobError, match="line 2: digits: no text") as failed:
        tranche.test(job(DIGITS.format("tranche.BadRow"), sql), t=ROWS)
    assert failed.value.status == 3
    with pytest.raises(tranche.JobError, match=r'(?s)digits raised KeyError.*functions.py", line 6, in digits'):
        tranche.test(job(DIGITS.format("KeyError"), sql, source=skip), t=ROWS)


@pytest.mark.parametrize(
    ("kind", "options", "body", "words"),
    [
        ("BIGINT", "rows=True", "1.5", "not a whole number"),
        ("BIGINT", "", "pc.divide(id, 2.0)", "not a whole number"),
        ("SMALLINT", "rows=True", "100_000", "does not fit the type SMALLINT"),
        ("ARRAY<TEXT>", "rows=True", "'text'", "not a list"),
        ("STRUCT<word TEXT>", "rows=True", "{'wrod': 'a'}", "no member 'wrod'"),
        ("STRUCT<a BIGINT, b BIGINT>", "", "pa.StructArray.from_arrays([id], ['a'])", "its members are a"),
        ("BIGINT", "", "id[:1]", "1 values for 3 rows"),
        ("BIGINT", "", "7", "set rows=True"),
        ("STRUCT<a INT>", "rows=True", "(2.5,)", "not a whole number"),
        ("MAP<INT, INT>", "rows=True", "{2.5: 1}", "not a whole number"),
        ("BOOLEAN", "", "pc.divide(id, 100.0)", "it has double"),
        ("TIMESTAMP", "rows=True", "1709294400.5", "not a datetime"),
        ("DATE", "rows=True", "__import__('datetime').datetime.now()", "not a date"),
        ("REAL", "", "pc.multiply(id, 1e300)", "not in range"),
        ("BIGINT", "", "pc.multiply(id, 2.0**53)", "not exact"),
        ("NUMBR", "", "id", "which is no type"),
    ],
)
def test_a_result_that_does_not_fit_is_an_error(job, kind, options, body, words):
    code = f"@tranche.function(returns='{kind}', {options})\ndef f(id): return {body}"
    with pytest.raises(tranche.JobError, match=words):
        tranche.test(job(code, "SELECT f(id) FROM t", source='on_bad_record = "skip"'), t=ROWS)


def test_only_a_deterministic_function_may_come_before_a_shuffle(job):
    code = "@tranche.function(returns='BIGINT', {})\ndef odd(id): return pc.bit_wise_and(id, 1)"
    sql, update = "SELECT odd(id), count(*) AS n FROM t GROUP BY 1", 'mode = "update"'
    with pytest.raises(tranche.JobError, match=r"(?s)odd\(\) is volatile.*deterministic=True"):
        tranche.test(job(code.format(""), sql, top=update), t=ROWS)
    table = tranche.test(job(code.format("deterministic=True"), sql, top=update), t=ROWS)
    assert table.sort_by("n").to_pydict() == {"odd(t.id)": [0, 1], "n": [1, 2]}


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import absent_package", "does not load: ModuleNotFoundError"),
        ("def f(:", "SyntaxError"),
        ("@tranche.function(returns='INT')\ndef f(a, b): ...", "given 1 arguments, and takes at least 2"),
        ("def f(a): ...", "no function named f"),
    ],
)
def test_a_mistake_in_the_file_is_a_bad_job(job, code, words):
    with pytest.raises(tranche.JobError, match=words) as failed:
        tranche.test(job(code, "SELECT f(id) FROM t"), t=[])
    assert failed.value.status == 2


def test_the_example_gives_its_expected_rows():
    table = tranche.test(EXAMPLES / "python/score.toml", orders=EXAMPLES / "data/orders.jsonl")
    assert table.to_pylist() == list(map(json.loads, (EXAMPLES / "data/expected/score.jsonl").read_text().splitlines()))


def test_a_decorator_above_is_called_and_a_module_beside_is_read_again(job, tmp_path):
    code = """
        import functools, limits
        def capped(inner):
            return functools.wraps(inner)(lambda id: min(inner(id), limits.MOST))
        @capped
        @tranche.function(returns="BIGINT", rows=True)
        def f(id): return id * 10
    """
    for most, expected in [(15, [10, 15, 15]), (200, [10, 20, 30])]:
        (tmp_path / "limits.py").write_text(f"MOST = {most}")
        assert tranche.test(job(code, "SELECT f(id) AS n FROM t"), t=ROWS)["n"].to_pylist() == expected
