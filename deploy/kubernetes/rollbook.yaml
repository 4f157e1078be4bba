# The pods see this file as /project/rollbook.yaml. List your modules and pins file beside it in kustomization.yaml.
home: /data
blobs: /shared/blobs
# corpus: /shared/corpus
kafka:
  bootstrap: kafka.kafka:9092
  # tls: {ca_file: /secrets/ca.crt}      # a key of the Secret rollbook-files
  # sasl: {mechanism: SCRAM-SHA-512, username: rollbook, password_env: KAFKA_PASSWORD}     # of rollbook-environment
partitions: 16                 # the most engine workers; scaling.yaml repeats it
concurrency: 64                # scaling.yaml repeats it
drain_seconds: 20

monitoring:
  host: 0.0.0.0                # for the kubelet and Prometheus
  port: 9464
  log_format: json

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  backend: vllm
  urls: [http://vllm:8000]

search:
  mode: lexical                # hybrid needs an image with EXTRAS=embeddings

agents:
  assistant:
    reward: contains
