# A stateful environment of your own: rollbook run tasks.jsonl --run guessing
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
sampling: {max_tokens: 24}
agents:
  player:
    env:
      kind: game:Guessing
      options: {guesses: 4}
      seed: task # a task's samples all look for the same number
agent_map: {_default: player}
