# Nothing here needs filling in. Paths are relative to this file, and unknown keys are errors.

corpus: corpus                 # `rollbook corpus import pages.csv` writes it

kafka:                         # without this section, the log is a SQLite file under .rollbook
  bootstrap: 127.0.0.1:9092    # `rollbook kafka up` starts a broker here

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct     # train.py names it too
  backend: torch               # inside `rollbook serve`; RUNBOOK.md shows vllm

sampling:                      # train.py's importance weights assume the defaults: temperature 1, no top-k or top-p
  max_tokens: 16               # in each turn

search:
  mode: lexical                # BM25, which needs no second model

agents:
  reader:
    tools: [search_case]
    tool_format: tags          # <search>words</search>; leave it out for a model that can write JSON
    search_hits: 1             # only the best page, so the query matters
    max_turns: 2               # a search, then the answer
    reward: contains           # 1 if the last message holds the task's answer, else 0

agent_map: {_default: reader}  # the task files name no agent
