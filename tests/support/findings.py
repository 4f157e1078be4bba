"""A harness check's report, in short."""


def verdicts(report):
    """The level and tag of each failure and warning."""
    return [(finding.level, finding.tag) for finding in report.by_level("fail") + report.by_level("warn")]
