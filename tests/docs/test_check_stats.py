"""The page on the checks in Python lists the keys that their `stats` have."""

import re

from rollbook import audit
from tests.docs.markdown import ROOT


def test_the_listed_keys_are_the_real_ones():
    def loss(logp):
        return logp.sum()

    ratios = audit.ratio_report([-1.0], [-2.0], logp_old=[-1.0]).stats
    real = {
        "ratio_report": ratios | ratios["ratio_to_old"],
        "scan_clip_vs_kl": audit.scan_clip_vs_kl([0, 0], [0.1, 0.2]).stats,
        "check_arms": audit.check_arms({"a": {"x": 1}, "b": {"x": 2}}, str, vary=["x"]).stats,
        "check_data_orders": audit.check_data_orders({"a": "1", "b": "2"}).stats,
        "BatchLedger": audit.check_batch_ids(["a", "b"], ages=[0, 1]).stats,
        "check_loss": audit.check_loss(loss, loss, audit.random_batch()).stats,
        "stable_range": audit.stable_range({"a": [1] * 10}).stats,
        "paired_differences": audit.paired_differences({"a": {1: 1}, "b": {1: 0}}, "a", "b").stats,
    }
    page = (ROOT / "docs/how-to/from-probe-the-harness.md").read_text()
    rows = re.findall(r"^\| `(\w+)`[^|]*\|(.*)", page.partition("## The figures in `stats`")[2], re.MULTILINE)
    listed = {name: set(re.findall(r"`(.+?)`", keys.replace("[KEY]", "[logp]"))) for name, keys in rows}
    assert listed == {name: set(stats) for name, stats in real.items()}
