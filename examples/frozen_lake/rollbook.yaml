# One of Gymnasium's environments: pip install gymnasium, then rollbook run tasks.jsonl --run lake
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
sampling: {max_tokens: 16}
agents:
  skater:
    system_prompt: >-
      You are on a frozen lake, at the square marked red. S is the start, F is firm ice, H is a hole and G is the goal.
    max_turns: 8
    env:
      kind: gymnasium
      id: FrozenLake-v1
      options: {is_slippery: false}
      actions: [left, down, right, up]
agent_map: {_default: skater}
