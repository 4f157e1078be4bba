# A broker, every role and Prometheus on one machine. In this folder: docker compose up --build --detach --wait
name: rollbook-stack

x-rollbook: &rollbook
  build: ../..
  restart: unless-stopped
  stop_grace_period: 60s  # above drain_seconds
  depends_on:
    kafka: {condition: service_healthy}
  environment:
    - VLLM_API_KEY
    - HF_TOKEN
  extra_hosts: ["host.docker.internal:host-gateway"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9464); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
    interval: 10s
    timeout: 10s
    start_period: 5m

services:
  kafka:
    extends: {file: ../../compose.yaml, service: kafka}
    environment:
      # The other containers come in by INTERNAL, and this machine by 127.0.0.1:9092.
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,INTERNAL://0.0.0.0:9094,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092,INTERNAL://kafka:9094

  control:
    <<: *rollbook
    command: [serve, scheduler, validator, batcher, ledger]
    volumes: ["./project:/project:ro", "shared:/shared", "ledger:/data"]

  engine:
    <<: *rollbook
    command: [serve, engine]
    volumes: ["./project:/project:ro", "shared:/shared"]
    deploy: {replicas: 2}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro", "metrics:/prometheus"]

volumes:
  kafka-data:
  ledger:
  metrics:
  shared:
