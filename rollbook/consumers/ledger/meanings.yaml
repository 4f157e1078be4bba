# What each view and column means, for the manual: `make reference` adds the types, and a test finds what is missing.
# `keys` are columns that the page explains once. `like` takes another view's columns.

runs:
  about: One row for each run.
  keys: [run]
  columns:
    state: "`open`, `sealed`, `halted`, `finished` or `cancelled`"
    tasks, released: Its tasks over all epochs, and those given to workers so far
    episodes: Episodes asked for, with replacements. Of a cancelled run, only those that were released
    accepted, quarantined: Episodes by their latest verdict
    mean_reward: Of the accepted episodes, eval ones included
    seed, data_seed: The seeds of sampling and of shuffling. `data_seed` is null if tasks keep the order given
    samples: Episodes for a task that names no number
    max_ahead, max_staleness, max_replacements: As submitted
    max_failure_rate: Beyond it the run halts
    halt: The cause, while it is halted
    agent_identity: The identity of its frozen agent, or null
    config: The model, sampling, agents, sandbox and search that it was opened with
    corpus_hash: Of its corpus when it was opened
    policy: The policy that it samples from
    source: "Who runs its episodes: `rollbook` or `polar`"
    opened_at: When it was opened

pruned_runs:
  about: One row for each run that was pruned. No other view has it.
  keys: [run]
  columns:
    archive: The folder that it was archived in
    at: When it was pruned

submissions:
  about: One row for each file or list of rows given to a run.
  keys: [run]
  columns:
    submission_id: The same for the same tasks, chosen in the same way
    source, format: The file's name, and the format that it was read as
    rows, skipped: The rows that it holds, and those left out as invalid
    tasks: Tasks chosen, over all epochs
    limit, epochs, data_seed: The options that chose and ordered them
    split: The split that was asked for
    agent_map: From a row's agent to a configured one
    at: When it was submitted

skipped_rows:
  about: One row for each row that `--skip-invalid` left out.
  keys: [run]
  columns:
    submission_id, source: Its submission, and that file's name
    number: Its line, or its row where there are no lines
    cause: What is wrong with it
    at: When it was submitted

collections:
  about: One row for each call of `collect`.
  keys: [run]
  columns:
    epoch: The call's number, which is the epoch of its tasks
    key: The call's `key`, or else a random one
    episodes: Episodes asked for
    at: When it was first called

tasks:
  about: >-
    One row for each task that was not refused, in each epoch. The scheduler routes what a foreign producer sends: until
    such a task is released, `agent` is the row's own, and `asked_agent` and `routed_by` are null. If it cannot be
    routed, `status` shows the whole cause among the dead letters.
  keys: [run, task_id, epoch]
  columns:
    task_index: Its place in the run's data order, from 0
    agent, asked_agent: The agent that it got, and its row's own
    routed_by: "The rule that chose `agent`: `map`, `default` or `row`"
    case_id: Its case
    timestep: As of which it sees that case
    snapshot: The fingerprint of its pages and instructions when it was routed
    split: Only `train` is batched
    samples: Episodes in its group
    prompt: The last message's text
    messages: The whole prompt
    answer, metadata: As submitted
    tools: Those that its row offers instead of its agent's
    image: The container image that its row names
    workspace: Its coding task, with lists of paths for `files` and `hidden_files`
    released: Whether workers have been given it
    fingerprint: Of its prompt, case, timestep, answer, tools and workspace
    at: When it was submitted

data_orders:
  about: One row for each run that has tasks.
  keys: [run]
  columns:
    seed, data_seed: As in `runs`
    tasks: Its tasks over all epochs
    fingerprint: "[Of those tasks, in order](#fingerprints)"

episodes:
  about: One row for each episode with a verdict, as last judged. Its tokens are in `rollbook export`.
  keys: [run, task_id, episode_id, epoch]
  columns:
    sample: Its number in its group, from 0. A replacement's is beyond the group's size
    agent, asked_agent, routed_by, case_id, split: As in `tasks`
    task_index, timestep: As in `tasks`
    answer_json, metadata_json: Its task's, as JSON text; `null` and `{}` where it has none
    accepted: False if it is quarantined
    findings: The [rules that it broke](findings.md#finding-codes)
    reward: As last graded. Null if it failed or is ungraded
    own_reward: What it had before its group's reward was applied. Null where there is no such reward
    turn_rewards: One for each of its turns, null for a turn that has none. Null where no turn is rewarded
    regraded: Whether its reward comes from `regrade`
    reward_parts: Each part's score before weighting
    grader_output: The end of each reward command's output and judge's answer, and a verifier's other keys as a line of JSON
    end_reason: "[Why it ended](findings.md#end-reasons)"
    status: "`COMPLETED`, `TIMEOUT` or `ERROR`"
    error: How it failed
    attempt: The execution that finished it, from 1. It is 0 for one that was cancelled before it began
    replayed_calls: Its model calls that were taken from earlier attempts
    changed_steps: Its steps that came out differently when it was resumed
    turns, tool_calls, trace_count: Its model calls, tool calls and unbroken token sequences
    tokens, sampled_tokens: All the tokens of its traces, and the trainable ones
    seconds: How long that attempt took, with what its replayed model calls had taken
    fingerprint: "[Of its tokens](#fingerprints)"
    policy: The policy that it was sampled from
    policy_version, last_policy_version: The oldest and newest version of any of its tokens
    sampling: What it was sampled with
    logprob_mode: "`raw` or `processed`"
    search: The method of its case search
    agent_settings: What an outside agent ran with
    revision: Of its latest verdict
    pins_hash: Of the pins that judged it
    pinned: Whether there were any
    source, session_id: "`rollbook` or `polar`, and Polar's id for it"
    callback_partition, callback_offset: Where its tokens lie on the topic `callbacks`
    at: When it was last judged

evaluation:
  about: >-
    One row for each run, split and k. The table macro `evaluate(slice := EXPRESSION, pass_reward := 1)` gives the same
    for any expression over the columns of `episodes`.
  keys: [run]
  columns:
    split: "`train` or `eval`"
    k: How many episodes are drawn, from 1
    pass_at_k, pass_at_k_low, pass_at_k_high: The chance that one of them passes, and its 95% interval
    pass_hat_k, pass_hat_k_low, pass_hat_k_high: The chance that all pass, and its interval
    mean_reward, mean_reward_low, mean_reward_high: The mean of the tasks' means, and its interval. The same at every k
    tasks, tasks_left_out: Tasks with at least k graded episodes, and those with fewer
    episodes: Those with a verdict, which is the sum of the next four. The same at every k
    graded, ungraded: Accepted, with and without a reward
    failed, cancelled: Quarantined, for any other cause and because the run was cancelled

evaluation_by_agent:
  about: One row for each run, split, k and agent.
  like: evaluation
  columns:
    agent: The agent that the tasks got

evaluation_by_case:
  about: One row for each run, split, k and case.
  like: evaluation
  columns:
    case_id: Their case. Null for tasks without a case

evaluation_by_timestep:
  about: One row for each run, split, k and timestep.
  like: evaluation
  columns:
    timestep: Over all cases. Null for tasks without one

evaluation_by_version:
  about: One row for each run, split, k and policy version.
  like: evaluation
  columns:
    policy_version: Of an episode's oldest token. Null for groups without any

steps:
  about: >-
    One row for each call: to the agent's model, a tool, an environment, a simulated user or a judge. Those of an
    attempt that was interrupted are in `abandoned_steps` instead, and again here, as `replayed`, if a later attempt
    took them over.
  keys: [run, episode_id]
  columns:
    attempt, step: Its attempt, from 1, and its place in that, from 0
    kind: "`model` (the agent's), `tool`, `env`, `user` or `judge`"
    text: What the model, user or judge said, the tool's output, or the environment's observation
    seconds: Time since the step before it, or since its attempt began. A replayed step keeps its own
    messages: >-
      Model: the messages that are new since its last call, but for tools' output: the prompt, an observation, the
      user's turn. User, judge: those that no earlier call of its kind was sent
    context_tokens, sampled_tokens: >-
      Model: the tokens added since the call before, and those sampled. Their sums count only the agent's
    finish_reason: "Model, user, judge: why sampling stopped"
    policy_version, last_policy_version: "Model: the oldest and newest version that may have sampled it"
    trace: "Model: the trace that it belongs to, from 0"
    forked_from, shared_tokens: "Model: the trace that this one branched from, and how many of its tokens it began with"
    asked: "Model: the sampling settings that the agent sent"
    replayed: Whether it was taken from an earlier attempt
    changed: >-
      Replayed: whether the tool's output or the agent's request differed this time. The row has the recorded one
    tool: "Tool: its name"
    arguments: "Tool: what it was called with"
    failed: "Tool: whether it gave an error"
    action: "Env: what it was given. Null for its `reset`"
    step_reward: "Env: for that action"
    ended: "Env: `terminated` or `truncated`, if it ended the episode"
    model: "User, judge: its name under `models`"
    prompt_tokens, completion_tokens: "User, judge: as its server counts them"
    at: When the call ended

abandoned_steps:
  about: One row for each call of an attempt that was interrupted.
  like: steps

artifacts:
  about: One row for each thing that an episode left in `out/`.
  keys: [run, task_id, episode_id, epoch]
  columns:
    path: Under `out/`
    size: In bytes
    sha256, file: Its hash, and where it is kept in the blob store
    left_out: Why it was not kept

verdicts:
  about: One row for each revision of a verdict.
  keys: [run, task_id, episode_id, epoch]
  columns:
    revision: From 0
    superseded: Whether there is a later one
    accepted, pinned: As in `episodes`
    revision_reward: In this revision
    revision_end_reason: In this revision
    regraded: Whether that reward comes from `regrade`
    regraded_with: The reward's settings, if so
    pins_hash: Of the pins that judged it
    findings, skipped: The rules that it broke, and the gates that the judge's settings left out
    at: When it was judged

findings:
  about: One row for each [finding](findings.md#finding-codes) of an episode's latest verdict.
  keys: [run, task_id, episode_id, epoch]
  columns:
    finding: Whole, as in `episodes.findings`
    code, detail: The parts before and after its second colon

pinned_texts:
  about: One row for each text behind a hash in a run's evidence.
  keys: [run]
  columns:
    pin, value: A key of a pins file, and the hash
    text: What was hashed

subscriptions:
  about: One row for each trainer group, with what it first asked for.
  keys: [run, trainer_group]
  columns:
    groups_per_batch: Over all ranks
    order: "`completion` or `task`"
    on_failure: "`keep` or `drop`"
    drop_zero_variance: Whether groups of equal rewards are left out
    max_staleness: Its own bound, or the run's if it is the run's first group
    at: When it first subscribed

trainer_settings:
  about: One row for each time that a trainer group gave `subscribe` new `settings`.
  keys: [run, trainer_group]
  columns:
    revision: From 0. A restart that changes the settings adds one
    settings: The trainer's own, with secrets hidden
    at: When it subscribed with them

batches:
  about: One row for each batch of a trainer group, trained on or not.
  keys: [run, trainer_group, batch]
  columns:
    groups, episodes: How many it holds
    fingerprint: "[Of its episodes](#fingerprints)"
    policy_version: The version against which staleness was counted
    mean_reward: With the sound training episodes that were left out of it, as they were graded then
    at: When it was cut

batch_episodes:
  about: One row for each episode in a batch.
  keys: [run, trainer_group, task_id, episode_id, batch, epoch]
  columns:
    group_index: Its group's place in the batch, from 0
    batched_reward: The reward that the trainer got, which no later `regrade` changes

left_out:
  about: One row for each episode that a trainer group passed over, and has not batched since.
  keys: [run, trainer_group, task_id, episode_id, epoch]
  columns:
    reason: "[Why, at the time](findings.md#left-out-of-a-batch)"
    reward: The episode's, as last graded

updates:
  about: One row for each commit by a trainer.
  keys: [run, trainer_group]
  columns:
    update: The number given to `commit`, or else the batch's
    batch, next_batch: The batch that it trained on, and the one that its group goes on from
    fingerprint: The batch's
    metrics: As given to `commit`
    rewound: It is the first after going back to a checkpoint
    superseded: A later one went back past it
    at: When it was committed

update_summaries:
  about: One row for each update that was not superseded.
  keys: [run, trainer_group]
  columns:
    update_index: How many of these came before it, however the trainer numbers them
    update, batch: As in `updates`
    fingerprint: The batch's
    episodes: How many the batch holds
    epochs: The epochs that they are from
    reward: The batch's `mean_reward`
    sampled_tokens: The mean for an episode
    oldest_version: The oldest policy version of any of its tokens
    age: Updates between the weights of that version and this update. 0 is on-policy
    staleness: The version in service at this update, less `oldest_version`
    metrics: As given to `commit`
    at: When it was committed

policies:
  about: One row for each published version.
  columns:
    policy: Its line of versions
    version: The trainer's number, which a restored trainer may use again
    label, parent: Its own unique name, and that of the version that it follows. The starting model has none
    weights_hash: Of its files; null if the trainer synced them itself
    kind: "`full`, `adapter` or `synced`"
    state: "`pending`, `current`, `superseded` or `failed`"
    error: Why it failed
    at: When it was published

dead_letters:
  about: One row for each record that could not be used.
  columns:
    run: Null if the record does not tell
    topic: The topic that it was on
    source_partition, source_offset: Its place there
    cause: What is wrong with it
    key, value: The record, whole
    at: When it was set aside
