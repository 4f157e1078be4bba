model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct     # train.py's --model names it too
  backend: torch

sampling: {max_tokens: 12}

agents:
  writer: {tools: [], reward: "grading:vowels"}

agent_map: {_default: writer}
