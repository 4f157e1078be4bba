import json

import pytest

from rollbook.audit import UnusableEvidence
from rollbook.audit.tables.results import read_results_csv

RESULTS = {"tis": {"43": 0.785, "44": 0.808}, "grpo": {"43": 0.778, "44": 0.777}}
HEADER = "method,seed,value\n"


def rows(header, row):
    cells = [(method, seed, value) for method, values in RESULTS.items() for seed, value in values.items()]
    return header + "".join(
        row.format(m=method, s=seed, v=value, comma=str(value).replace(".", ",")) + "\n"
        for method, seed, value in cells
    )


PLAIN = rows(HEADER, "{m},{s},{v}")
FORMS = {
    "plain": PLAIN,
    "semicolons": rows("\ufeffmethod;seed;value\r\n", "{m};{s};{comma}\r"),
    "quoted commas": rows(HEADER, '{m},{s},"{comma}"'),
    "stated": rows("sep=;\nmethod;seed;value\n", "{m};{s},0;{comma}"),
    "utf-16": rows("method\tseed\tvalue\r\n", "{m}\t{s}\t{comma}\r").encode("utf-16"),
    "titles and blanks": rows("Results, by seed,,\nvalue,,\n,,\n\n" + HEADER, "{m},{s},{v}\n,,\n"),
    "order and case": rows(",Value,Note, SEED ,Method,\n", '0,{v},"a, b\nc",{s}.0,{m},'),
    "no header": rows("", "{m},{s},{v}"),
    "no header, semicolons": rows("", "{m};{s};{comma}"),
    "percent": rows(HEADER, "{m},{s},{v:.1%}"),
    "exponents": rows(HEADER, "{m},0{s},{v:.2E}"),
    "typed": rows("# gsm8k\nmethod, seed, value\n", '"{m}" , {s}, {v} '),
    "spaces": rows("method seed value\n", "{m:6}{s} {v}"),
    "markdown": rows("| method | seed | value |\n|:--|--:|---|\n", "| {m} | {s} | {v} |"),
    "joined": HEADER + "tis,43,.785\ntis,44,.808\n\ufeffseed,value,method\n43,.778,grpo\n44,.777,grpo",
    "json lines": rows("", '{{"method": "{m}", "seed": {s}, "value": {v}}}'),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "r.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "r.csv"

    return save


@pytest.mark.parametrize("form", FORMS)
def test_a_file_reads_the_same_however_it_was_saved(saved, form):
    assert read_results_csv(saved(FORMS[form])) == RESULTS


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234", "5"], [1.234, 5]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "2,345.5"], [1234, 2345.5]),
        (["1.234", "2.345,5", "1\xa0234,5"], [1234, 2345.5, 1234.5]),
        (["\u22120.5", "78,5 %"], [-0.5, 0.785]),
    ],
)
def test_the_column_settles_what_a_mark_means(saved, cells, values):
    text = HEADER + "".join(f'a,{seed},"{cell}"\n' for seed, cell in enumerate(cells))
    assert [*read_results_csv(saved(text))["a"].values()] == values


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER + 'a,1,"1,234"\n', "line 2: '1,234' may be 1.234 or 1234"),
        ("method;seed;value\na;1;0,5\na;2;1.234\n", "line 3: '1.234' may be 1.234 or 1234"),
        (HEADER + "a,1,78.5%\na,2,80.8\n", "line 3: '80.8' has no % and line 2 has"),
        (HEADER + "a,1,0,785\n", "line 2: has 4 cells under 3 columns"),
        ("a,1,0,785\n", "line 1: has 4 cells under 3 columns"),
        (HEADER + "a,43,1\n\na,43.0,1\n", "line 4: a duplicate: 'a' has seed '43' on line 2 too"),
        *(
            (HEADER + f"a,1,{cell}\n", "line 2: the value .* is not a number")
            for cell in ("nan", "1_0", "n/a", "1.2.3")
        ),
        (HEADER + "a,1,1e999\n", "too large"),
        (HEADER + "a,1\n", "line 2: the value is empty"),
        (HEADER + "a,1,1\n,2,1\n", "line 3: the method is empty"),
        (HEADER + "a,Mean,1\n", "line 2: 'Mean' is a summary"),
        ("method,seed,score\na,1,1\n", "no column 'value' among 'method', 'seed', 'score'; .* --value-column"),
        ("arm,run,score\na,1,1\n", "line 1: found no columns method,seed,value among 'arm'"),
        ("method,seed,value,Value\na,1,1,2\n", "2 columns called 'value'"),
        ("a,1,1\n" + HEADER + "a,2,1\n", "line 1: seems to be data, above the header on line 2"),
        ("", "is empty"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(saved, content, cause):
    with pytest.raises(UnusableEvidence, match=rf"r\.csv.*{cause}"):
        read_results_csv(saved(content))


def test_the_command(audit, saved):
    path = saved(FORMS["semicolons"])
    assert "mean +1.9 over 2 seeds, range +0.7 to +3.1" in audit("paired", path, "tis", "grpo", "--scale", 100).out
    assert "did you mean 'grpo'" in audit("paired", path, "tis", "GRPO", status=2).err
    assert "cannot be read" in audit("paired", "gone.csv", "tis", "grpo", status=2).err
    saved(PLAIN.replace("value", "accuracy") + "tis,45,1\nother,9,1\n")
    report = json.loads(audit("paired", path, "tis", "grpo", "--value-column", "accuracy", "--json").out)
    assert report["stats"]["mean"] == pytest.approx(0.019) and "45" in report["findings"][0]["title"]
    audit("paired", path, "tis", "other", "--value-column", "accuracy", status=1)
