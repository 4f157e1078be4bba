"""The tables of `audit batches` and `audit paired`, and the checks of what they hold."""

import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

from rollbook.audit import paired_differences, read_results_csv
from rollbook.audit.tables.fingerprints import check_batch_file
from rollbook.schemas.errors import InputError


def seeds():
    return [
        b"method,seed,value\na,1,0.5\nb,1,1e-307\na,2,-9e307\nb,2,1\na,3,1e150\nb,3,1\n",
        b'sep=;\nTitle\nmethod;seed;value\na;4.3E+01;0,5\nb;43;"1.234,5"\n',
        b"a 1 2%\nb 1 3%\n",
        b'[{"method": "a", "seed": 1, "value": 2}, {"method": "b", "seed": "\\ud800", "value": 2}]',
        b"run,update,epoch,fingerprint,age,superseded\nr,1,0,ab12cd,0,false\nr,2,0,ab12cd,1e9,0\nq,1,1,ff12cd,,true\n",
        b"hash\nab12cd\nab12cd\n",
        b"7:ab12cd\n8:ab12cd\n",
        b'{"step": 1, "fingerprint": "\\ud800"}\n{"step": 2, "fingerprint": [1]}\n',
        b"| step | batch |\n|---|---|\n| 1 | a |\n| 2 | b |\n",
    ]


def paired(path):
    methods = [*(results := read_results_csv(path))]
    return paired_differences(results, methods[0], methods[-1])


def read(data):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="error"):
        (path := Path(folder, "table")).write_bytes(data)
        for check in (paired, lambda path: check_batch_file(path, None if len(data) % 4 else "2", False)):
            with suppress(InputError):
                report = check(path)
                (report.to_json() + report.format()).encode()
