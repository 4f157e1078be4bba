-- What users query. The schema `stored` has one row for each event; here, repeats are dropped and events are joined.

CREATE VIEW dead_letters AS
SELECT run, topic, source_partition, source_offset, cause, key, value, "at"
FROM stored.dead_letters
QUALIFY row_number() OVER (PARTITION BY topic, source_partition, source_offset ORDER BY log_offset) = 1;

CREATE VIEW pruned_runs AS
SELECT run, archive, "at" FROM stored.prunings QUALIFY row_number() OVER (PARTITION BY run ORDER BY log_offset) = 1;

CREATE VIEW stored.first_openings AS
SELECT * FROM stored.openings QUALIFY row_number() OVER (PARTITION BY run ORDER BY log_partition, log_offset) = 1;

CREATE VIEW submissions AS
SELECT * EXCLUDE (log_partition, log_offset) FROM stored.submissions
QUALIFY row_number() OVER (PARTITION BY run, submission_id ORDER BY log_partition, log_offset) = 1;

CREATE VIEW skipped_rows AS
SELECT run, submission_id, s.source, r.number, r.cause, r."at"
FROM stored.skipped_rows r LEFT JOIN submissions s USING (run, submission_id)
QUALIFY row_number() OVER (PARTITION BY run, submission_id, r.number ORDER BY r.log_partition, r.log_offset) = 1;

-- Each admitted task, with what its release settled. Segments from before there were epochs have null for 0.
CREATE VIEW stored.routed_tasks AS
WITH admitted AS (
    SELECT t.* REPLACE (coalesce(t.epoch, 0) AS epoch) FROM stored.tasks t
    ANTI JOIN stored.dead_letters d
        ON d.topic = 'tasks' AND d.source_partition = t.log_partition AND d.source_offset = t.log_offset
        AND t.received IS NULL  -- Polar's tasks lie on another topic, and come again if the first showed no prompt
    QUALIFY row_number() OVER (
        PARTITION BY t.run, task_id, coalesce(t.epoch, 0)
        ORDER BY if(t.received, -t.log_offset, NULL), t.log_partition, t.log_offset
    ) = 1
), released AS (
    SELECT run, task_id, coalesce(epoch, 0) AS epoch, min(task_index) AS task_index, min(split) AS split,
        min(snapshot) AS snapshot, min(agent) AS agent, min(asked_agent) AS asked_agent, min(routed_by) AS routed_by
    FROM stored.releases GROUP BY ALL
)
SELECT t.* REPLACE (
        coalesce(r.split, t.split) AS split, coalesce(r.agent, t.agent) AS agent,
        CASE WHEN r.routed_by IS NOT NULL THEN r.asked_agent WHEN t.routed_by IS NOT NULL THEN t.asked_agent END
            AS asked_agent,
        coalesce(r.routed_by, t.routed_by) AS routed_by
    ),
    r.task_index AS release_index, r.snapshot
FROM admitted t LEFT JOIN released r USING (run, task_id, epoch);

-- One partition's order is the order of release, however many releases the ledger has read. Only they can tell the
-- order of Polar's tasks, or of those that a foreign producer spread over several partitions.
CREATE VIEW tasks AS
WITH spread AS (
    SELECT run FROM stored.tasks GROUP BY run HAVING bool_or(received) OR min(log_partition) < max(log_partition)
)
SELECT t.run, t.task_id,
    row_number() OVER (
        PARTITION BY t.run ORDER BY if(spread.run IS NULL, NULL, t.release_index), t.log_partition, t.log_offset
    ) - 1 AS task_index,
    t.agent, t.case_id, t.timestep, t.split, coalesce(t.samples, o.samples, 1) AS samples,
    t.prompt, coalesce(try_cast(t.messages_json AS JSON), to_json([{'role': 'user', 'content': t.prompt}])) AS messages,
    try_cast(t.answer_json AS JSON) AS answer, try_cast(t.metadata_json AS JSON) AS metadata,
    t.release_index IS NOT NULL AS released, t.fingerprint, t."at", t.image, t.snapshot,
    t.epoch, try_cast(t.tools_json AS JSON) AS tools, t.asked_agent, t.routed_by,
    try_cast(t.workspace_json AS JSON) AS workspace
FROM stored.routed_tasks t
LEFT JOIN spread ON spread.run = t.run
LEFT JOIN stored.first_openings o ON o.run = t.run;

CREATE VIEW stored.revisions AS
SELECT * REPLACE (coalesce(revision, 0) AS revision),
    coalesce(revision, 0) < max(coalesce(revision, 0)) OVER (PARTITION BY run, episode_id) AS superseded
FROM stored.verdicts
QUALIFY row_number() OVER (PARTITION BY run, episode_id, coalesce(revision, 0) ORDER BY log_partition, log_offset) = 1;

CREATE VIEW verdicts AS
SELECT run, task_id, episode_id, revision, superseded, accepted, findings, pins_hash, pins_hash IS NOT NULL AS pinned,
    coalesce(skipped, []) AS skipped, "at", coalesce(epoch, 0) AS epoch,
    reward AS revision_reward, end_reason AS revision_end_reason,
    regraded_json IS NOT NULL AS regraded, try_cast(regraded_json AS JSON) AS regraded_with
FROM stored.revisions;

CREATE VIEW stored.judged AS
SELECT run, task_id, episode_id, sample, agent, case_id, timestep, split, accepted, findings, reward, end_reason, status,
    error, task_index, attempt, turns, tool_calls, tokens, sampled_tokens, seconds, fingerprint, callback_partition,
    callback_offset, "at", search, coalesce(policy, run) AS policy, policy_version,
    coalesce(last_policy_version, policy_version) AS last_policy_version, reward_parts, logprob_mode,
    from_json(
        try_cast(sampling_json AS JSON),
        '{"temperature": "DOUBLE", "top_p": "DOUBLE", "top_k": "BIGINT", "max_tokens": "BIGINT"}'
    ) AS sampling,
    try_cast(agent_settings_json AS JSON) AS agent_settings, traces AS trace_count, grader_output,
    pins_hash, pins_hash IS NOT NULL AS pinned, coalesce(revision, 0) AS revision,
    coalesce(source, 'rollbook') AS source, session_id, coalesce(epoch, 0) AS epoch,
    coalesce(replayed_calls, 0) AS replayed_calls, coalesce(changed_steps, 0) AS changed_steps,
    turn_rewards, own_reward, regraded_json IS NOT NULL AS regraded
FROM stored.verdicts
QUALIFY row_number() OVER (
    PARTITION BY run, episode_id ORDER BY coalesce(revision, 0) DESC, log_partition, log_offset
) = 1;

CREATE VIEW episodes AS
SELECT e.* EXCLUDE (replayed_calls, changed_steps, turn_rewards, own_reward, regraded), t.asked_agent, t.routed_by,
    coalesce(t.answer_json, 'null') AS answer_json, coalesce(t.metadata_json, '{}') AS metadata_json,
    e.replayed_calls, e.changed_steps, e.turn_rewards, e.own_reward, e.regraded
FROM stored.judged e LEFT JOIN stored.routed_tasks t USING (run, task_id, epoch);

CREATE VIEW artifacts AS
SELECT run, task_id, episode_id, path, size, sha256, file, left_out, coalesce(epoch, 0) AS epoch FROM stored.artifacts
QUALIFY rank() OVER (PARTITION BY run, episode_id ORDER BY log_partition, log_offset) = 1;

CREATE VIEW pinned_texts AS SELECT DISTINCT run, pin, value, text FROM stored.texts;

CREATE VIEW findings AS
SELECT run, task_id, episode_id, finding,
    regexp_extract(finding, '^[^:]*:?[^:]*') AS code,
    nullif(regexp_extract(finding, '^[^:]*:[^:]*:(.*)', 1), '') AS detail, epoch
FROM (SELECT run, task_id, epoch, episode_id, unnest(findings) AS finding FROM stored.judged);

CREATE VIEW stored.attempted_steps AS
SELECT s.run, s.episode_id, s.attempt, s.step, s.kind, s.text, try_cast(s.messages_json AS JSON) AS messages,
    s.context_tokens, s.sampled_tokens, s.finish_reason, s.policy_version,
    s.tool, try_cast(s.arguments_json AS JSON) AS arguments, s.failed, s.seconds, s."at",
    coalesce(s.last_policy_version, s.policy_version) AS last_policy_version,
    if(s.kind = 'model', coalesce(s.trace, 0), NULL) AS trace, s.forked_from,
    if(s.kind = 'model', coalesce(s.shared_tokens, 0), NULL) AS shared_tokens, try_cast(s.asked_json AS JSON) AS asked,
    coalesce(s.replayed, false) AS replayed, coalesce(s.changed, false) AS changed,
    s.action, s.reward AS step_reward, s.ended, s.model, s.prompt_tokens, s.completion_tokens,
    s.attempt <> coalesce(e.attempt, max(s.attempt) OVER (PARTITION BY s.run, s.episode_id)) AS abandoned
FROM stored.steps s LEFT JOIN stored.judged e ON e.run = s.run AND e.episode_id = s.episode_id
QUALIFY row_number() OVER (PARTITION BY s.run, s.episode_id, s.attempt, s.step ORDER BY s.log_offset) = 1;

CREATE VIEW steps AS SELECT * EXCLUDE (abandoned) FROM stored.attempted_steps WHERE NOT abandoned;

CREATE VIEW abandoned_steps AS SELECT * EXCLUDE (abandoned) FROM stored.attempted_steps WHERE abandoned;

CREATE VIEW batches AS SELECT DISTINCT ON (run, trainer_group, batch)
    run, trainer_group, batch, groups, episodes, fingerprint, "at", policy_version, mean_reward
FROM stored.batches ORDER BY run, trainer_group, batch, log_offset;

-- A trainer gets the reward of the callback that the batch points to, whatever was regraded since. Segments that lack
-- that place are from before there were regrades, so their callback is the first.
CREATE VIEW batch_episodes AS
SELECT b.run, b.trainer_group, b.batch, b.group_index, b.task_id, b.episode_id, coalesce(b.epoch, 0) AS epoch,
    arg_min_null(v.reward, coalesce(v.revision, 0))
        FILTER (coalesce(v.callback_offset = b.callback_offset AND v.callback_partition = b.callback_partition, true))
        AS batched_reward
FROM stored.batch_episodes b LEFT JOIN stored.verdicts v USING (run, episode_id) GROUP BY ALL;

-- A cancelled run's data ends at once, so the batcher records no reason for what is judged later.
CREATE VIEW left_out AS
WITH reasons AS (
    SELECT run, trainer_group, task_id, episode_id, reason, log_offset FROM stored.left_out
    UNION ALL
    SELECT run, trainer_group, task_id, episode_id, 'cancelled', -1
    FROM stored.subscriptions SEMI JOIN stored.cancellations USING (run) JOIN stored.verdicts USING (run)
)
SELECT run, trainer_group, l.task_id, episode_id, arg_max(reason, log_offset) AS reason, e.epoch, e.reward
FROM reasons l ANTI JOIN stored.batch_episodes USING (run, trainer_group, episode_id)
LEFT JOIN stored.judged e USING (run, episode_id) GROUP BY ALL;

-- Only a restored trainer goes back, so an earlier receipt that comes again with no such mark is a copy.
CREATE VIEW stored.commits AS
WITH numbered AS (
    SELECT *, count(*) FILTER (restored) OVER (PARTITION BY run, trainer_group ORDER BY log_offset) AS restores
    FROM stored.updates
)
SELECT * EXCLUDE (restores) FROM numbered
QUALIFY coalesce(restored, false)
    OR next_batch = max(next_batch) OVER (PARTITION BY run, trainer_group, restores ORDER BY log_offset)
    OR log_offset = min(log_offset) OVER (PARTITION BY run, trainer_group, "update", batch, next_batch, metrics::VARCHAR);

-- Receipts from before there was `restored` show a rewind only where it goes back by more than one batch.
CREATE VIEW stored.receipts AS
WITH marked AS (
    SELECT *, coalesce(next_batch - coalesce(restored, false)::INTEGER < lag(next_batch) OVER its_group, false) AS rewound
    FROM stored.commits WINDOW its_group AS (PARTITION BY run, trainer_group ORDER BY log_offset)
)
SELECT *, coalesce(next_batch >= min(next_batch) FILTER (rewound) OVER later, false) AS superseded
FROM marked
WINDOW later AS (PARTITION BY run, trainer_group ORDER BY log_offset ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING);

CREATE VIEW updates AS
SELECT run, trainer_group, "update", batch, next_batch, fingerprint, metrics, "at", rewound, superseded
FROM stored.receipts ORDER BY log_offset;

CREATE VIEW subscriptions AS
WITH firsts AS (
    SELECT *, log_offset = min(log_offset) OVER (PARTITION BY run) AS is_first FROM stored.subscriptions
    QUALIFY row_number() OVER (PARTITION BY run, trainer_group ORDER BY log_offset) = 1
)
SELECT run, trainer_group, groups_per_batch, "order", on_failure, drop_zero_variance,
    coalesce(s.max_staleness, if(is_first, o.max_staleness, NULL)) AS max_staleness, s."at"
FROM firsts s LEFT JOIN stored.first_openings o USING (run);

CREATE VIEW trainer_settings AS
SELECT run, trainer_group, row_number() OVER its_group - 1 AS revision, try_cast(settings_json AS JSON) AS settings, "at"
FROM stored.trainer_settings WINDOW its_group AS (PARTITION BY run, trainer_group ORDER BY log_offset);

CREATE VIEW collections AS
SELECT run, row_number() OVER (PARTITION BY run ORDER BY min(log_offset)) - 1 AS epoch, call AS key,
    arg_min(episodes, log_offset) AS episodes, arg_min("at", log_offset) AS "at"
FROM stored.collections GROUP BY run, call;

CREATE VIEW policies AS
SELECT p.policy, p.version, p.label, p.parent, p.weights_hash,
    CASE WHEN p.is_adapter THEN 'adapter' WHEN p.weights_hash IS NULL THEN 'synced' ELSE 'full' END AS kind,
    CASE WHEN s.label IS NULL THEN 'pending' WHEN s.error IS NOT NULL THEN 'failed'
         WHEN p.log_offset = max(p.log_offset) FILTER (s.label IS NOT NULL AND s.error IS NULL) OVER (PARTITION BY p.policy)
         THEN 'current' ELSE 'superseded' END AS state,
    s.error, p."at"
FROM stored.publications p LEFT JOIN (SELECT DISTINCT label, error FROM stored.settlements) s ON s.label = p.label
ORDER BY p.log_offset;

-- A version that was published between two commits may have come before or after the training between them. Versions
-- that count updates tell which. Otherwise it came after, unless the batch of the second commit already knew it.
CREATE VIEW update_summaries AS
WITH contents AS (
    SELECT run, trainer_group, batch, count(*) AS episodes, list_sort(list(DISTINCT e.epoch)) AS epochs,
        avg(batched_reward) AS reward, avg(sampled_tokens) AS sampled_tokens, min(policy) AS policy,
        min(policy_version) AS oldest_version, max(last_policy_version) AS newest_version
    FROM batch_episodes JOIN stored.judged e USING (run, episode_id) GROUP BY run, trainer_group, batch
), lineage AS MATERIALIZED (
    SELECT r.run, r.trainer_group, row_number() OVER its_group - 1 AS update_index, r."update", r.batch, r.fingerprint,
        c.* EXCLUDE (run, trainer_group, batch) REPLACE (coalesce(b.mean_reward, c.reward) AS reward), r.metrics, r."at",
        greatest(b.policy_version, c.newest_version) AS known_version
    FROM stored.receipts r LEFT JOIN contents c USING (run, trainer_group, batch)
    LEFT JOIN batches b USING (run, trainer_group, batch)
    WHERE NOT superseded WINDOW its_group AS (PARTITION BY r.run, r.trainer_group ORDER BY r.log_offset)
), versions AS (
    SELECT l.run, l.trainer_group, p.version, p.version - l.oldest_version AS rise, max(p."at") AS "at"
    FROM lineage l JOIN policies p USING (policy) WHERE l.update_index = 0 AND p.state <> 'failed' GROUP BY ALL
), published AS (
    SELECT v.*, coalesce(l.update_index + 1, 0) AS commits_before
    FROM versions v ASOF LEFT JOIN (
        SELECT run, trainer_group, "at", max(update_index) AS update_index FROM lineage GROUP BY ALL
    ) l USING (run, trainer_group, "at")
), trained AS MATERIALIZED (
    SELECT p.run, p.trainer_group, p.version, p."at",
        CASE WHEN rise <= 0 THEN 0
             WHEN rise - commits_before IN (0, 1)
                  AND avg((rise - commits_before IN (0, 1))::INTEGER) OVER (PARTITION BY p.run, p.trainer_group) > 0.5
             THEN rise ELSE commits_before + (known_version < p.version)::INTEGER END AS update_index
    FROM published p LEFT JOIN lineage l
        ON l.run = p.run AND l.trainer_group = p.trainer_group AND l.update_index = commits_before
), in_service AS (
    SELECT run, trainer_group, update_index, arg_max(version, ("at", version)) AS version
    FROM trained WHERE update_index IS NOT NULL GROUP BY ALL
)
SELECT l.run, l.trainer_group, l.update_index, l."update", l.batch, l.fingerprint, l.episodes, l.epochs, l.reward,
    l.sampled_tokens, l.oldest_version,
    if(l.oldest_version IS NULL, NULL, greatest(l.update_index - coalesce(t.update_index, 0), 0)) AS age,
    if(l.oldest_version IS NULL, NULL, greatest(s.version - l.oldest_version, 0)) AS staleness, l.metrics, l."at"
FROM lineage l
ASOF LEFT JOIN in_service s ON s.run = l.run AND s.trainer_group = l.trainer_group AND l.update_index >= s.update_index
LEFT JOIN trained t ON t.run = l.run AND t.trainer_group = l.trainer_group AND t.version = l.oldest_version;

CREATE VIEW data_orders AS
SELECT t.run, o.seed, count(*) AS tasks,
    left(sha256(string_agg(t.fingerprint, '' ORDER BY task_index)), 16) AS fingerprint, o.data_seed
FROM tasks t LEFT JOIN stored.first_openings o ON o.run = t.run
GROUP BY t.run, o.seed, o.data_seed;

CREATE VIEW runs AS
WITH cancelled AS (
    SELECT DISTINCT run FROM stored.cancellations
), asked AS (
    SELECT run, count(*) AS tasks, count(*) FILTER (released) AS released,
        sum(samples) FILTER (released OR cancelled.run IS NULL)::BIGINT AS episodes
    FROM tasks LEFT JOIN cancelled USING (run) GROUP BY run
), judged AS (
    SELECT run, count(*) FILTER (accepted) AS accepted, count(*) FILTER (NOT accepted) AS quarantined,
        avg(reward) FILTER (accepted) AS mean_reward
    FROM stored.judged GROUP BY run
), totals AS (
    SELECT run, min(episodes) AS episodes FROM stored.totals GROUP BY run
), replaced AS (
    SELECT run, count(DISTINCT (task_index, replacement)) AS episodes FROM stored.replacements GROUP BY run
), halts AS (
    SELECT run, arg_max_null(cause, log_offset) AS cause FROM stored.halts ANTI JOIN cancelled USING (run) GROUP BY run
)
SELECT o.run,
    CASE WHEN o.run IN (FROM cancelled) THEN 'cancelled'
         WHEN coalesce(j.accepted + j.quarantined, 0) >= totals.episodes THEN 'finished'
         WHEN halts.cause IS NOT NULL THEN 'halted'
         WHEN o.run IN (SELECT run FROM stored.seals) THEN 'sealed' ELSE 'open' END AS state,
    coalesce(a.tasks, 0) AS tasks, coalesce(a.released, 0) AS released,
    coalesce(a.episodes, 0) + coalesce(replaced.episodes, 0) AS episodes,
    coalesce(j.accepted, 0) AS accepted, coalesce(j.quarantined, 0) AS quarantined, j.mean_reward,
    o.seed, o.samples, o.max_ahead, try_cast(o.config_json AS JSON) AS config, o."at" AS opened_at,
    try_cast(o.config_json AS JSON) ->> 'corpus_hash' AS corpus_hash, coalesce(o.policy, o.run) AS policy,
    coalesce(o.source, 'rollbook') AS source, o.data_seed, o.max_staleness,
    coalesce(o.max_replacements, 0) AS max_replacements, coalesce(o.max_failure_rate, 1) AS max_failure_rate,
    halts.cause AS halt, try_cast(o.config_json AS JSON) ->> 'agent_identity' AS agent_identity
FROM stored.first_openings o
LEFT JOIN asked a ON a.run = o.run
LEFT JOIN judged j ON j.run = o.run
LEFT JOIN totals ON totals.run = o.run
LEFT JOIN replaced ON replaced.run = o.run
LEFT JOIN halts ON halts.run = o.run;
