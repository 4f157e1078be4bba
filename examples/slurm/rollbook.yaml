# On one machine with Apptainer: rollbook run tasks.jsonl --run slurm
# On a cluster, job.sh adds the broker, vLLM and the places of that job. See README.md.

model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
sampling: {max_tokens: 64}

sandbox:
  kind: apptainer
  image: python:3.12-slim      # or a .sif file, or a sandbox folder

agents:
  counter:
    tools: [bash]
    tool_format: tags          # <bash>command</bash>
    max_turns: 3
    reward: contains

agent_map: {_default: counter}
