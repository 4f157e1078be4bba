# Two system prompts on the same sums, each sum sampled four times.
#
#   rollbook run tasks.jsonl --run evaluation
#   rollbook sql "SELECT agent, k, pass_at_k, pass_at_k_low, pass_at_k_high, pass_hat_k FROM evaluation_by_agent"
#   rollbook sql "SELECT slice, k, pass_at_k FROM evaluate(slice := metadata_json ->> 'level')"
#   rollbook report evaluation
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
sampling: {temperature: 0.8, max_tokens: 24}
agents:
  terse:
    system_prompt: Answer with the number alone.
    tools: []
    reward: {kind: exact, extract: '\d+'} # the last number
  tutor:
    system_prompt: You are a patient maths tutor.
    tools: []
    reward: {kind: exact, extract: '\d+'}
