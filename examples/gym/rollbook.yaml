# Rows, a resources server and an agent program as NeMo Gym has them. The program needs the `openai` package:
#   python -m venv .venv && .venv/bin/pip install openai
#   python server.py 8732 &
#   rollbook run tasks.jsonl --run gym                    # the program
#   rollbook run tasks.jsonl --run loop --agent builtin   # the same rows and server, with no code of your own
#   rollbook sql "SELECT run, reward, grader_output->>'moves' AS moves FROM episodes"
# This model is too small to call tools well. It shows the way, and a larger one earns rewards.

model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
sampling: {max_tokens: 96}

services:
  storeroom: {url: "http://127.0.0.1:8732"}    # only the worker reaches it, with one session for each episode

agents:
  program:
    kind: command
    command: [.venv/bin/python, agent.py]
    service: storeroom
    reward: verify
    max_turns: 4
  builtin: {service: storeroom, reward: verify, max_turns: 4}

agent_map: {storeroom_agent: program}    # the name in the rows' `agent_ref`
