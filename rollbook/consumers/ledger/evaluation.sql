-- pass@k, pass^k and mean reward, as docs/how-to/query.md explains them. Tasks are the units, and weigh equally.
-- Sums are ordered, so that a rebuilt ledger gives the same digits.

-- Agresti and Coull's interval: z² / 2 made-up tasks at 0 and as many at 1 join the real ones. It goes by the spread that
-- the values have, which for values of 0 and 1 is the binomial's. Wilson's covers too seldom near 0 and 1.
CREATE MACRO stored.padded_interval(n, mean, variance, z) AS list_transform(
    [(n * mean + z * z / 2) / (n + z * z)],
    lambda centre: {
        'centre': centre,
        'margin': z / (n + z * z)
            * sqrt(n * (variance + (mean - centre) ** 2) + z * z / 2 * (centre ** 2 + (1 - centre) ** 2))
    }
)[1];

CREATE MACRO stored.rate(n, mean, variance) AS list_transform(
    [stored.padded_interval(n, mean, variance, 1.959963984540054::DOUBLE)],
    lambda it: CASE WHEN n > 0 THEN
        {'mean': mean, 'low': greatest(it.centre - it.margin, 0), 'high': least(it.centre + it.margin, 1)}
    END
)[1];

-- An aggregate. The padding is far larger than what the subtraction loses.
CREATE MACRO stored.mean_rate(tasks, rate) AS list_transform(
    [[sum(tasks), list_sum(list_sort(list(tasks * rate))), list_sum(list_sort(list(tasks * rate * rate)))]],
    lambda sums: stored.rate(sums[1], sums[2] / sums[1], sums[3] / sums[1] - (sums[2] / sums[1]) ** 2)
)[1];

-- The 97.5% point of Student's t. Past the list it is the Cornish-Fisher series, which is then good to six digits.
CREATE MACRO stored.t_quantile(freedom) AS coalesce(
    [12.7062047, 4.3026527, 3.1824463, 2.7764451, 2.5705818, 2.4469119, 2.3646243, 2.3060041, 2.2621572, 2.2281389,
        2.2009852, 2.1788128][freedom]::DOUBLE,
    1.959963985 + 2.372271230 / freedom + 2.822498616 / freedom ** 2 + 2.555849680 / freedom ** 3
        + 1.589534053 / freedom ** 4
);

-- Values that differ by no more than rounding have no spread to go by.
CREATE MACRO stored.unbounded_mean(n, mean, variance) AS list_transform(
    [if(n > 1 AND sqrt(variance) > 1e-12 * abs(mean), stored.t_quantile(n - 1) * sqrt(variance / (n - 1)), NULL)],
    lambda margin: {'mean': mean, 'low': mean - margin, 'high': mean + margin}
)[1];

-- The columns of `episodes`, for which a table in a user's own DuckDB might be taken here. Calls of `collect` may give
-- one id to different tasks, which their fingerprints tell apart, or the metadata that an environment is set up by.
CREATE VIEW stored.evaluated AS
SELECT e.*, t.asked_agent, t.routed_by, coalesce(t.answer_json, 'null') AS answer_json,
    coalesce(t.metadata_json, '{}') AS metadata_json, t.fingerprint AS task_fingerprint
FROM stored.judged e LEFT JOIN stored.routed_tasks t USING (run, task_id, epoch);

CREATE MACRO evaluate(slice := NULL, pass_reward := 1) AS TABLE
WITH sliced AS (
    SELECT run, split, slice AS part, (task_id, task_fingerprint, metadata_json) AS task, epoch, agent, policy_version,
        accepted, end_reason = 'cancelled' AS is_cancelled, if(accepted AND isfinite(reward), reward, NULL) AS score,
        coalesce(own_reward, reward) >= pass_reward - 1e-9 AS passed  -- weights that add up to 1 may fall just short
    FROM stored.evaluated
), by_group AS (
    SELECT run, split, part, task, agent, min(policy_version) AS version,
        count(score) AS n, count(score) FILTER (passed) AS c,
        list_sum(list_sort(list(score))) AS score, bool_and(score BETWEEN 0 AND 1) AS is_rate, count(*) AS judged,
        count(*) FILTER (accepted) AS accepted, count(*) FILTER (is_cancelled AND NOT accepted) AS cancelled
    FROM sliced GROUP BY run, split, part, task, agent, epoch
), pools AS (  -- of a task's groups that one agent began with the same weights
    SELECT run, split, part, task, sum(n)::BIGINT AS n, sum(c)::BIGINT AS c,
        list_sum(list_sort(list(score))) / sum(n) AS score, bool_and(is_rate) AS is_rate, sum(judged) AS judged,
        sum(accepted) AS accepted, sum(cancelled) AS cancelled
    FROM by_group GROUP BY run, split, part, task, agent, version
), by_task AS MATERIALIZED (
    SELECT run, split, part, list_avg(list_sort(list(score))) AS score, list_sort(list([n, c])) AS tallies,
        bool_and(is_rate) AS is_rate, sum(n) AS graded, sum(judged) AS judged, sum(accepted) AS accepted,
        sum(cancelled) AS cancelled
    FROM pools GROUP BY run, split, part, task
), totals AS (
    SELECT run, split, part, count(*) AS seen, count(score) AS n, favg(score ORDER BY score) AS mean,
        -- DuckDB raises an error for a variance that overflows.
        if(max(abs(score)) < 1e100, var_pop(score ORDER BY score) FILTER (abs(score) < 1e100), NULL) AS variance,
        bool_and(bool_and(is_rate)) OVER (PARTITION BY run) AS is_rate, sum(graded)::BIGINT AS graded,
        sum(judged)::BIGINT AS judged, sum(accepted)::BIGINT AS accepted, sum(cancelled)::BIGINT AS cancelled
    FROM by_task GROUP BY run, split, part
), alike AS MATERIALIZED (  -- tasks with the same tallies are worked out once
    SELECT run, split, part, row_number() OVER (PARTITION BY run) AS kind, count(*) AS tasks,
        unnest([{'n': tally[1], 'c': tally[2]} FOR tally IN tallies], recursive := true)
    FROM by_task GROUP BY run, split, part, tallies
), chances AS (  -- C(n - c, k) / C(n, k) and C(c, k) / C(n, k) as running products, which cannot overflow
    SELECT run, n, c, k, 1 - product(greatest(n - c - k + 1, 0) / (n - k + 1)) OVER draws AS any_passes,
        product(greatest(c - k + 1, 0) / (n - k + 1)) OVER draws AS all_pass
    FROM (SELECT run, n, c, unnest(generate_series(1, n)) AS k FROM (SELECT DISTINCT run, n, c FROM alike))
    WINDOW draws AS (PARTITION BY run, n, c ORDER BY k)
), at_each_k AS (
    SELECT run, split, part, k, tasks, list_avg(list_sort(list(any_passes))) AS any_passes,
        list_avg(list_sort(list(all_pass))) AS all_pass
    FROM alike JOIN chances USING (run, n, c) GROUP BY run, split, part, kind, tasks, k
), rates AS (
    SELECT run, split, part, k, sum(tasks)::BIGINT AS n,
        stored.mean_rate(tasks, any_passes) AS any_passes, stored.mean_rate(tasks, all_pass) AS all_pass
    FROM at_each_k GROUP BY run, split, part, k
), rewards AS (
    SELECT *, if(is_rate, stored.rate(n, mean, variance), stored.unbounded_mean(n, mean, variance)) AS score FROM totals
)
SELECT t.run, t.split, t.part AS slice, coalesce(r.k, 1) AS k,
    r.any_passes.mean AS pass_at_k, r.any_passes.low AS pass_at_k_low, r.any_passes.high AS pass_at_k_high,
    r.all_pass.mean AS pass_hat_k, r.all_pass.low AS pass_hat_k_low, r.all_pass.high AS pass_hat_k_high,
    t.score.mean AS mean_reward, t.score.low AS mean_reward_low, t.score.high AS mean_reward_high,
    coalesce(r.n, 0) AS tasks, t.seen - coalesce(r.n, 0) AS tasks_left_out, t.judged AS episodes, t.graded,
    t.judged - t.accepted - t.cancelled AS failed, t.cancelled, t.accepted - t.graded AS ungraded
FROM rewards t
LEFT JOIN rates r ON r.run = t.run AND r.split = t.split AND r.part IS NOT DISTINCT FROM t.part
ORDER BY t.run, t.split, t.part, r.k;

CREATE VIEW evaluation AS SELECT * EXCLUDE (slice) FROM evaluate();

CREATE VIEW evaluation_by_agent AS SELECT * RENAME (slice AS agent) FROM evaluate(slice := agent);

CREATE VIEW evaluation_by_case AS SELECT * RENAME (slice AS case_id) FROM evaluate(slice := case_id);

CREATE VIEW evaluation_by_timestep AS SELECT * RENAME (slice AS timestep) FROM evaluate(slice := timestep);

-- An episode that failed before its first token has no version, and is counted with its group.
CREATE MACRO stored.version_in_group(run, task_id, epoch, version) AS
    coalesce(version, min(version) OVER (PARTITION BY run, task_id, epoch));

CREATE VIEW evaluation_by_version AS SELECT * RENAME (slice AS policy_version)
FROM evaluate(slice := stored.version_in_group(run, task_id, epoch, policy_version));
