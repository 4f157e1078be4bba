# Coding tasks: each brings its files, and tests that the agent never sees. See docs/how-to/environment.md.
#   rollbook run tasks.jsonl --run coding
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
sampling: {max_tokens: 128}
agents:
  coder:
    tools: [read, write, bash]
    tool_format: tags   # suits very small models
    max_turns: 4
    reward: tests
