import json

import pytest


@pytest.fixture
def verdict(audit):
    def run(*arguments, status=0):
        report = json.loads(audit("verl", *arguments, "--json", status=status).out)
        faults = [each for each in report["findings"] if each["level"] != "info"]
        lacking = sorted({each["check"] for each in report["no_evidence"]})
        faults = [(each["level"], each["check"], each["tag"]) for each in faults]
        return report | report["stats"]["experiment"] | {"faults": faults, "lacking": lacking}

    return run
