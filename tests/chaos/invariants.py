"""What must hold whatever the faults were. Each check yields its breaches, in words."""

from collections import Counter, defaultdict

import numpy as np

from rollbook.schemas.events import Attempt, Batch, Callback, DataEnded, DeadLetter, Release, Step, Update, Verdict
from rollbook.schemas.topics import Topic
from tests.chaos.ledgers import EPISODES_VIEW

_LEDGER_TABLES = {"steps": Step, "verdicts": Verdict, "batches": Batch, "updates": Update, "dead_letters": DeadLetter}


def _outcomes(topics, kind):
    return [each.outcome.episode_id for each in topics.events(kind)]


def echoes(topics):
    """Verdicts on the harness's copies of callbacks that say what the first one said. Every reader takes the first."""
    copies, firsts, found = {record.position for record in topics.copies}, {}, []
    for verdict in topics.events(Verdict):
        first = firsts.setdefault(verdict.outcome.episode_id, verdict)
        is_the_same = verdict.model_copy(update={"callback": first.callback}) == first
        if verdict.callback != first.callback and verdict.callback.on(Topic.CALLBACKS) in copies and is_the_same:
            copies.remove(verdict.callback.on(Topic.CALLBACKS))
            found.append(verdict)
    return found


def _members(batch):
    return [member.episode_id for group in batch.groups for member in group.members]


def _surviving(topics):
    """The receipts that no restored checkpoint has undone."""
    lineage = []
    for update in topics.events(Update):
        lineage = [each for each in lineage if each.batch < update.batch] if update.restored else lineage
        lineage.append(update)
    return lineage


def _stages(evidence, topics):
    """The episodes that reached each stage, as often as they did."""
    batches = {batch.batch: _members(batch) for batch in topics.events(Batch)}
    echoed = Counter(verdict.outcome.episode_id for verdict in echoes(topics))
    return {
        "callback": _outcomes(topics, Callback),
        "verdict": [*(Counter(_outcomes(topics, Verdict)) - echoed).elements()],
        "place in a batch": [episode for batch in topics.events(Batch) for episode in _members(batch)],
        "receipt": [episode for update in _surviving(topics) for episode in batches.get(update.batch, ())],
        "place in the checkpoint": [episode for batch in evidence.trained for episode in batch],
    }


def lost(evidence, topics, calm):
    missing = set(_outcomes(calm, Callback))
    if len(missing) != evidence.episodes:
        yield f"the run without faults has {len(missing)} episodes, not {evidence.episodes}"
    for stage, episodes in _stages(evidence, topics).items():
        yield from (f"{episode} has no {stage}" for episode in sorted(missing - set(episodes)))
        missing &= set(episodes)


def doubled(evidence, topics, calm):
    numbered = {
        "release": [release.task.task_id for release in topics.events(Release)],
        "record": [f"batch {batch.batch}" for batch in topics.events(Batch)],
        "beginning": [f"{each.episode_id} attempt {each.attempt}" for each in topics.events(Attempt)],
    }
    for stage, names in (_stages(evidence, topics) | numbered).items():
        yield from (f"{name} has more than one {stage}" for name, count in Counter(names).items() if count > 1)


def _result(callback):
    outcome, arrays = callback.outcome, ("prompt_ids", "response_ids", "loss_mask", "response_logprobs")
    traces = [[getattr(trace, name).tobytes() for name in arrays] for trace in callback.traces]
    return traces, outcome.status, outcome.end_reason, outcome.reward, outcome.turns, outcome.tool_calls


def differing(evidence, topics, calm):
    expected = {callback.outcome.episode_id: _result(callback) for callback in calm.events(Callback)}
    for callback in topics.events(Callback):
        outcome = callback.outcome
        if _result(callback) != expected.get(outcome.episode_id):
            yield f"{outcome.episode_id} differs in attempt {outcome.attempt}: {outcome.end_reason}, {outcome.error}"
        elif outcome.changed_steps:  # the recorded output stands, so the trace alone would not show it
            yield f"{outcome.episode_id} had a tool print something else when it was resumed"
    for verdict in topics.events(Verdict):
        if verdict.findings:
            yield f"{verdict.outcome.episode_id} is quarantined: {', '.join(verdict.findings)}"


def steps_that_do_not_add_up(evidence, topics, calm):
    steps = defaultdict(dict)
    for step in topics.events(Step):
        if steps[step.episode_id, step.attempt].setdefault(step.step, step) is not step:
            yield f"{step.episode_id} has step {step.step} twice in attempt {step.attempt}"
    for callback in topics.events(Callback):
        outcome = callback.outcome
        own = steps[outcome.episode_id, outcome.attempt]
        ids, mask, logprobs = [], [], []
        for call in filter(None, (own[number].model for number in sorted(own))):
            ids += [*call.context_ids.tolist(), *call.sampled_ids.tolist()]
            mask += [0] * len(call.context_ids) + [1] * len(call.sampled_ids)
            logprobs += [0] * len(call.context_ids) + call.logprobs.tolist()
        is_whole = sorted(own) == [*range(outcome.turns + outcome.tool_calls)]
        if not is_whole or [(ids, mask, logprobs)] != [*map(_spelt_out, callback.traces)]:
            yield f"the steps of {outcome.episode_id} in attempt {outcome.attempt} are not its trace"


def _spelt_out(trace):
    zeros = [0] * len(trace.prompt_ids)
    ids = np.concatenate([trace.prompt_ids, trace.response_ids]).tolist()
    return ids, zeros + trace.loss_mask.tolist(), zeros + trace.response_logprobs.tolist()


def broken_lineage(evidence, topics, calm):
    batches = topics.events(Batch)
    if [end.batches for end in topics.events(DataEnded)] != [len(batches)]:
        yield f"the data did not end once, after its {len(batches)} batches"
    if [update.batch for update in _surviving(topics)] != [*range(len(batches))]:
        yield "the surviving receipts are not one for each batch, in order"
    if evidence.trained != [*map(_members, batches)]:
        yield "the trainer's checkpoint does not list the log's batches"
    fingerprints = {batch.batch: batch.fingerprint for batch in batches}
    for update in topics.events(Update):
        if update.fingerprint != fingerprints.get(update.batch):
            yield f"batch {update.batch} was served with other data than the log has"


def left_behind(evidence, topics, calm):
    yield from evidence.left_behind


def wrong_ledger(evidence, topics, calm):
    for table, rows in evidence.rebuilt_ledger.items():
        if evidence.ledger.get(table) != rows:
            yield f"its table {table} is not the rebuilt ledger's"
    if evidence.ledger.get(EPISODES_VIEW) != sorted({*_outcomes(topics, Verdict)}):
        yield "its view of episodes has not one row for each that was judged"
    for table, kind in _LEDGER_TABLES.items():
        places = sorted(each.position[1:] for each in topics.readable if type(each.event) is kind)
        if [row[:2] for row in evidence.ledger.get(table, ())] != places:
            yield f"its table {table} has not one row for each {kind.__name__}"


def wrong_dead_letters(evidence, topics, calm):
    letters = defaultdict(list)
    for letter in topics.events(DeadLetter):
        letters[letter.source.on(letter.source_topic)].append(letter.value)
    for record in topics.unreadable:
        found = letters.pop(record.position, [])
        if record.value not in evidence.garbage:
            yield f"{record.position} cannot be read, and is not the harness's"
        elif found != ([] if record.position.topic == Topic.DEAD_LETTERS else [record.value]):
            yield f"the garbage at {record.position} has {len(found)} dead letters, or is not whole in them"
    copies = {record.position for record in topics.copies}  # a copy may be refused, once
    for position, found in letters.items():
        if position not in copies or len(found) > 1:
            yield f"{position} is sound, and has {len(found)} dead letters"


def mishaps(evidence, topics, calm):
    yield from evidence.mishaps


CHECKS = {
    "Episodes lost": lost,
    "Episodes, tasks or batches doubled": doubled,
    "Traces that differ from the run without faults": differing,
    "Traces that their steps do not add up to": steps_that_do_not_add_up,
    "Breaks in the trainer's lineage": broken_lineage,
    "Sandbox processes and folders left": left_behind,
    "Ledger tables unlike the topics or a rebuilt ledger": wrong_ledger,
    "Garbage not dead-lettered exactly once": wrong_dead_letters,
    "Processes that hung, or would not stop": mishaps,
}
