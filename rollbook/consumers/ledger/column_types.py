"""The columns of the ledger's stored tables, with their types in SQL. A reader needs these, and no Arrow.

A table may gain columns: in older segments they read as null.
"""

TEXT, INTEGER, REAL, BOOLEAN, BYTES, TIME = "VARCHAR", "BIGINT", "DOUBLE", "BOOLEAN", "BLOB", "TIMESTAMP"
TEXTS, REALS, TEXT_BY_NAME, REAL_BY_NAME = "VARCHAR[]", "DOUBLE[]", "MAP(VARCHAR, VARCHAR)", "MAP(VARCHAR, DOUBLE)"


def _table(**columns: str) -> dict[str, str]:
    return {"run": TEXT, **columns, "at": TIME, "log_partition": INTEGER, "log_offset": INTEGER}


COLUMN_TYPES = {
    "openings": _table(
        seed=INTEGER, samples=INTEGER, max_ahead=INTEGER, config_json=TEXT, policy=TEXT, source=TEXT, data_seed=INTEGER,
        max_staleness=INTEGER, max_replacements=INTEGER, max_failure_rate=REAL,
    ),
    "submissions": _table(
        submission_id=TEXT, source=TEXT, format=TEXT, rows=INTEGER, skipped=INTEGER, tasks=INTEGER, limit=INTEGER,
        split=TEXT, epochs=INTEGER, data_seed=INTEGER, agent_map=TEXT_BY_NAME,
    ),
    "skipped_rows": _table(submission_id=TEXT, number=INTEGER, cause=TEXT),
    "seals": _table(),
    "cancellations": _table(),
    "prunings": _table(archive=TEXT, dead_letters_end=INTEGER),
    "holds": _table(cause=TEXT),
    "halts": _table(cause=TEXT),
    "subscriptions": _table(
        trainer_group=TEXT, groups_per_batch=INTEGER, order=TEXT, on_failure=TEXT, drop_zero_variance=BOOLEAN,
        max_staleness=INTEGER,
    ),
    "trainer_settings": _table(trainer_group=TEXT, settings_json=TEXT),
    "collections": _table(call=TEXT, episodes=INTEGER),
    "replacements": _table(task_index=INTEGER, replacement=INTEGER),
    "totals": _table(tasks=INTEGER, episodes=INTEGER),
    "tasks": _table(
        task_id=TEXT, agent=TEXT, samples=INTEGER, case_id=TEXT, timestep=INTEGER, split=TEXT, prompt=TEXT,
        messages_json=TEXT, answer_json=TEXT, metadata_json=TEXT, fingerprint=TEXT, image=TEXT,
        received=BOOLEAN, epoch=INTEGER, tools_json=TEXT, asked_agent=TEXT, routed_by=TEXT, workspace_json=TEXT,
    ),
    "releases": _table(
        task_id=TEXT, task_index=INTEGER, split=TEXT, snapshot=TEXT, epoch=INTEGER, agent=TEXT, asked_agent=TEXT,
        routed_by=TEXT,
    ),
    "steps": _table(
        episode_id=TEXT, attempt=INTEGER, step=INTEGER, kind=TEXT, seconds=REAL, text=TEXT, messages_json=TEXT,
        context_tokens=INTEGER, sampled_tokens=INTEGER, finish_reason=TEXT, policy_version=INTEGER,
        tool=TEXT, arguments_json=TEXT, failed=BOOLEAN,
        last_policy_version=INTEGER, trace=INTEGER, forked_from=INTEGER, shared_tokens=INTEGER, asked_json=TEXT,
        replayed=BOOLEAN, changed=BOOLEAN,
        action=TEXT, reward=REAL, ended=TEXT, model=TEXT, prompt_tokens=INTEGER, completion_tokens=INTEGER,
    ),
    "verdicts": _table(
        task_id=TEXT, episode_id=TEXT, sample=INTEGER, agent=TEXT, case_id=TEXT, timestep=INTEGER, split=TEXT,
        accepted=BOOLEAN, findings=TEXTS, reward=REAL, end_reason=TEXT, status=TEXT, error=TEXT,
        task_index=INTEGER, attempt=INTEGER, turns=INTEGER, tool_calls=INTEGER, tokens=INTEGER,
        sampled_tokens=INTEGER, seconds=REAL, fingerprint=TEXT, callback_partition=INTEGER, callback_offset=INTEGER,
        search=TEXT, policy=TEXT, policy_version=INTEGER, last_policy_version=INTEGER,
        reward_parts=REAL_BY_NAME, logprob_mode=TEXT, traces=INTEGER, agent_settings_json=TEXT,
        sampling_json=TEXT, grader_output=TEXT, pins_hash=TEXT, revision=INTEGER, source=TEXT, session_id=TEXT,
        skipped=TEXTS, epoch=INTEGER, replayed_calls=INTEGER, changed_steps=INTEGER,
        turn_rewards=REALS, own_reward=REAL, regraded_json=TEXT,
    ),
    "texts": _table(pin=TEXT, value=TEXT, text=TEXT),
    "artifacts": _table(
        task_id=TEXT, episode_id=TEXT, path=TEXT, size=INTEGER, sha256=TEXT, file=TEXT, left_out=TEXT, epoch=INTEGER,
    ),
    "batches": _table(
        trainer_group=TEXT, batch=INTEGER, groups=INTEGER, episodes=INTEGER, fingerprint=TEXT, policy_version=INTEGER,
        mean_reward=REAL,
    ),
    "batch_episodes": _table(
        trainer_group=TEXT, batch=INTEGER, group_index=INTEGER, task_id=TEXT, episode_id=TEXT, epoch=INTEGER,
        callback_partition=INTEGER, callback_offset=INTEGER,
    ),
    "left_out": _table(trainer_group=TEXT, task_id=TEXT, episode_id=TEXT, reason=TEXT),
    "updates": _table(
        trainer_group=TEXT, update=INTEGER, batch=INTEGER, next_batch=INTEGER, fingerprint=TEXT,
        metrics=REAL_BY_NAME, restored=BOOLEAN,
    ),
    "publications": _table(
        policy=TEXT, version=INTEGER, label=TEXT, parent=TEXT, weights_hash=TEXT, is_adapter=BOOLEAN,
    ),
    "settlements": _table(label=TEXT, error=TEXT),
    "pauses": _table(paused=BOOLEAN, by=TEXT),
    "dead_letters": _table(
        topic=TEXT, source_partition=INTEGER, source_offset=INTEGER, cause=TEXT, key=BYTES, value=BYTES,
    ),
}  # fmt: skip
