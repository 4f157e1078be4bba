model: {name: model, context_window: 4096}
sampling: {temperature: 0.7, top_k: 20}
search: {mode: lexical}
pins: pins.json
gates: {skip: [G9]}
services:
  eyes:
    code: stored_agent.words:Eyes
    url: http://127.0.0.1:8200
    weights: eyes
    options: {threshold: 0.5, device: cpu}
agents:
  reader:
    system_prompt: Be brief.
    tools: [search_case, case_status, read, write, bash, "stored_agent.tools:greet"]
    service: eyes
    reward: [exact, {kind: regex, pattern: "a+", weight: 0.5}]
