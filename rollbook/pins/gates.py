"""The way in to the gates, for the validator, the trainer's client and `check` alike. None of them raises.

A finding is `ID:slug[:detail]`, in gsj's spelling, because users grep for them. Without findings, it is accepted.
"""

from rollbook.pins import exported
from rollbook.pins.approved import Pins
from rollbook.pins.own_gates import own_findings
from rollbook.pins.polar_gates import polar_findings
from rollbook.pins.polar_reading import Json
from rollbook.pins.received import is_read_from
from rollbook.schemas.events import Callback
from rollbook.schemas.files.text import object_in
from rollbook.schemas.sections.gates import GateConfig


def judge(callback: Callback, settings: GateConfig, pins: Pins | None = None) -> list[str]:
    if callback.polar_json is None:
        return own_findings(callback, settings, pins)
    if (result := object_in(callback.polar_json)) is None:
        return ["ADM3:trajectory_missing"]
    # The trainer is handed the callback's arrays, so they must be the ones that were judged.
    return judge_result(result, settings, pins) or ([] if is_read_from(callback, result) else ["ADM5:malformed_trace"])


def judge_result(result: Json, settings: GateConfig, pins: Pins | None = None) -> list[str]:
    """A result in Polar's shape: Polar's own, or an export of ours."""
    if not exported.is_ours(result):
        return polar_findings(result, settings, pins)
    try:
        return own_findings(exported.callback_in(result), settings, pins)
    except exported.Malformed as error:
        return [f"ADM5:malformed_trace:{error}"]
