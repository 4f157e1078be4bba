# Start the one host that the sandbox may reach, then run the tasks:
#   python -m http.server 8731 --bind 127.0.0.1 --directory site &
#   rollbook run tasks.jsonl --run network

model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
sampling: {max_tokens: 64}

sandbox:
  hosts: ["127.0.0.1:8731"]    # every other host gets a 403

agents:
  fetcher:
    tools: [bash]
    tool_format: tags          # <bash>command</bash>
    max_turns: 3
    reward: contains

agent_map: {_default: fetcher}
