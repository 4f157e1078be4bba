-- Questions to ask of a trained run. Give one at a time to `rollbook sql` or `book.sql`, with your own runs in place of
-- grpo-43, grpo-44 and eval. docs/how-to/query.md has more, and docs/reference/views.md every column.

-- Eval by version
-- pass_at_n is the share of groups in which some sample earned a reward.
SELECT policy, policy_version, avg(mean) AS reward, avg((best > 0)::INTEGER) AS pass_at_n
FROM (
    SELECT policy, policy_version, task_id, epoch, avg(reward) AS mean, max(reward) AS best
    FROM episodes WHERE run = 'eval' AND accepted GROUP BY ALL
)
GROUP BY ALL ORDER BY ALL;

-- Repeated batches
-- A replay after a restored checkpoint is no repeat, since the updates that it replaces are superseded.
SELECT run, trainer_group, list("update" ORDER BY "update") AS updates, fingerprint
FROM updates WHERE NOT superseded
GROUP BY ALL HAVING count(*) > 1;

-- Data age and metrics
SELECT "update", age, staleness, reward, metrics['clip_fraction'] AS clip_fraction
FROM update_summaries WHERE run = 'grpo-43' AND trainer_group = 'trainer'
ORDER BY update_index;

-- Groups that teach nothing
-- A group whose rewards are all equal has no advantage under GRPO.
SELECT policy_version, count(*) AS groups, count(*) FILTER (flat) AS zero_variance
FROM (
    SELECT task_id, epoch, min(policy_version) AS policy_version, min(reward) = max(reward) AS flat
    FROM episodes WHERE run = 'grpo-43' AND split = 'train' AND accepted GROUP BY task_id, epoch
)
GROUP BY ALL ORDER BY policy_version;

-- Hardest tasks
SELECT task_id, avg(reward) AS reward, count(reward) AS graded, left(t.prompt, 60) AS prompt
FROM episodes JOIN tasks t USING (run, task_id, epoch)
WHERE run = 'grpo-43' AND accepted
GROUP BY ALL ORDER BY reward, task_id LIMIT 3;

-- Findings by code
SELECT run, code, count(DISTINCT episode_id) AS episodes, min(episode_id) AS example
FROM findings GROUP BY ALL ORDER BY episodes DESC, run, code;

-- What the trainer never saw
SELECT trainer_group, reason, count(*) AS episodes, avg(reward) AS reward
FROM left_out WHERE run = 'grpo-43'
GROUP BY ALL ORDER BY ALL;

-- Tool failures
SELECT tool, count(*) AS calls, count(*) FILTER (failed) AS failures, mode(text) FILTER (failed) AS commonest
FROM steps WHERE run = 'grpo-43' AND kind = 'tool'
GROUP BY ALL ORDER BY failures DESC, tool;

-- Time by tool
SELECT coalesce(tool, kind) AS spent_in, count(*) AS calls, sum(seconds) AS total_seconds,
    quantile_cont(seconds, 0.95) AS p95_seconds
FROM steps WHERE run = 'grpo-43'
GROUP BY ALL ORDER BY total_seconds DESC;

-- Differences between two runs
-- It compares their configurations, their seeds, and their trainers' latest settings.
WITH recorded AS (
    SELECT run, json_merge_patch(config, {'seed': seed, 'data_seed': data_seed, 'samples': samples}::JSON) AS document
    FROM runs
    UNION ALL
    SELECT run, json_object(trainer_group, arg_max(settings, revision)) FROM trainer_settings GROUP BY run, trainer_group
)
SELECT fullkey[3:] AS setting, min(atom) FILTER (run = 'grpo-43') AS a, min(atom) FILTER (run = 'grpo-44') AS b
FROM recorded, json_tree(document)
GROUP BY ALL HAVING a IS DISTINCT FROM b ORDER BY setting;

-- Runs with the same data order
SELECT list(run ORDER BY run) AS runs, list(seed ORDER BY run) AS seeds, list(data_seed ORDER BY run) AS data_seeds
FROM data_orders GROUP BY fingerprint HAVING count(*) > 1;
