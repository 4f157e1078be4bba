# yaml-language-server: $schema=rollbook.schema.json
# A Rollbook project. Paths are relative to this file, and unknown keys are errors.

home: .rollbook                # the embedded log, the ledger, artifacts and stored embeddings
corpus: corpus                 # leave out if no task names a case
concurrency: 64                # episodes in flight in each engine worker

# `rollbook pins approve` writes this file. With it, only approved prompts, tools and settings reach a trainer.
# pins: pins.json

# Without this section, the log is a SQLite file under home. `rollbook kafka up` starts a local broker.
# kafka:
#   bootstrap: 127.0.0.1:9092
#   prefix: rollbook           # topics are rollbook.tasks, rollbook.steps, ...

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct     # on the Hugging Face hub, or a folder
  backend: torch               # in this process; or vllm, with urls: [http://127.0.0.1:8000]
  dtype: float32

sampling:
  temperature: 1.0
  max_tokens: 24               # in each turn

search:
  mode: hybrid                 # BM25 and all-MiniLM-L6-v2; lexical needs no model

agents:
  reader:
    kind: builtin              # or command, pi, mini-swe-agent or module:Class
    tools: [search_case]       # also case_status, read, write, bash (in bubblewrap) and module:function
    tool_format: tags          # <search>words</search> suits very small models; leave it out for larger ones
    # A very small model calls a tool of your own only after worked examples, as messages in a task's prompt.
    search_hits: 1             # pages in a search result
    max_turns: 3
    reward: contains           # 1 if the last message holds the answer; or exact, regex, math, command, http
    # `contains` also pays for "Marta has left, and Oscar is captain" if the answer is Marta. Where a reply can name
    # both the old and the new value, use exact, or your own module:function.
  # mine:
  #   kind: command            # any program that speaks OpenAI's or Anthropic's API, in the sandbox
  #   command: .venv/bin/python agent.py
  # gym:
  #   service: resources       # serves the tools that a row brings
  #   reward: verify           # and grades the episode

# Rows that name an agent of another configuration go to one of yours. `_default` takes all other rows.
# agent_map: {their_agent: reader}

# HTTP servers of tools and rewards, such as NeMo Gym's resources servers.
# services:
#   resources: {url: "http://127.0.0.1:8080"}
