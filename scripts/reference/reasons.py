"""Why an episode ends, and why one is left out of a batch. A test holds these to the source."""

GRADED = {
    "answered": "Ended with a message that calls no tool.",
    "length": "Likewise, but was cut off by `max_tokens` or the window.",
    "max_turns": "Had no turn left. If its last was a tool call, it is graded as no answer.",
    "context_full": "Had no room left in the window, and is graded in the same way.",
    "bad_call": "Was ended by an outside agent after a malformed call, and is graded as no answer.",
    "terminated": "Was ended by its environment.",
    "truncated": "Was cut short by its environment.",
    "user_ended": "Was ended by its simulated user.",
    "evaluator_ended": "Was ended by its robot's evaluator.",
    "action_refused": "Had a last program whose action the robot's shield refused.",
    "program_hung": "Had a last program that went `sandbox.command_timeout` without a tick.",
    "program_crashed": "Had a last program that failed, or passed a limit of the sandbox.",
}

FAILED = {
    "timeout": "Ran past its agent's `timeout`, or Polar's.",
    "model_error": "Made a request that failed, and no retry mended that.",
    "prompt_too_long": "Had a first prompt that does not fit the window.",
    "agent_error": "Had an agent that crashed, crossed a limit, never called the model or ended on a refused request.",
    "tool_error": "Had a tool that raised `ToolCrashed` or ran out of time, or a service that failed.",
    "sandbox_error": "Lost its sandbox, or could not get one.",
    "setup_error": "Needs a case or page that its worker's corpus lacks, or its commit or set-up failed.",
    "grader_error": "Had a reward that failed, or gave no finite number. `regrade` can rescue it.",
    "env_error": "Had an environment that raised, died, or returned what is no observation, reward or end.",
    "env_timeout": "Had an environment that ran past `env.timeout`.",
    "user_error": "Had a simulated user whose model failed, or said nothing.",
    "observation_timeout": "Waited in vain for its robot's evaluator.",
    "interrupted": "Lost its worker, and may not be run again.",
    "worker_died": "Kept killing its worker.",
    "engine_error": "Met a fault in Rollbook or the machine.",
    "cancelled": "Had not finished when its run was cancelled.",
    "polar_error": "Was not completed by Polar.",
    "not_delivered": "Had not come from Polar when its run was sealed.",
}

LEFT_OUT = {
    "eval": "Is of an eval task, or of a case that the corpus holds out.",
    "quarantined": "Failed, or has a finding.",
    "incomplete_group": 'Is sound, but `on_failure="drop"` dropped its group.',
    "zero_variance": "Has the same reward as the rest of its group, under `drop_zero_variance`.",
    "stale": "Is in a group with a token that is older than `max_staleness` allows.",
    "cancelled": "Is in a group that had not finished when its run was cancelled.",
    "surplus": "Replaced an episode that was then rescued.",
}
