# The containers see this folder as /project. Put your task files, corpus and modules in it.
home: /data
blobs: /shared/blobs
kafka:
  bootstrap: kafka:9094
partitions: 8                  # the most engine workers
concurrency: 64
drain_seconds: 20

monitoring:
  host: 0.0.0.0                # the stack's own network; the port is not published
  port: 9464
  log_format: json

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  backend: vllm
  urls: [http://host.docker.internal:8000]     # a vLLM server on this machine

search:
  mode: lexical                # hybrid needs an image with EXTRAS=embeddings

agents:
  assistant:
    reward: contains
