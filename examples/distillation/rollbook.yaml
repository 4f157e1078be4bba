# A teacher answers, and its eight likeliest tokens at each step are kept. distil.py trains a student on them.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct

sampling: {max_tokens: 24, top_logprobs: 8}

agents:
  teacher:
    tools: []
    max_turns: 1
