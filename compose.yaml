# Apache Kafka on 127.0.0.1:9092, with the settings of Rollbook's local broker: docker compose up --detach --wait
name: rollbook

services:
  kafka:
    # Prefer ROLLBOOK_KAFKA=4.2.2, unless 4.3 has made the volume. docs/how-to/cluster.md says why.
    image: apache/kafka:${ROLLBOOK_KAFKA:-4.3.1}
    restart: unless-stopped
    stop_grace_period: 30s
    ports:
      # Loopback only, because the broker has no authentication.
      - "127.0.0.1:9092:9092"
    volumes:
      - kafka-data:/var/lib/kafka/data
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-topics.sh", "--bootstrap-server", "127.0.0.1:9094", "--list"]
      interval: 15s
      timeout: 30s
      start_period: 60s
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data

      # To publish another port, change it under `ports` and in the advertised PLAINTEXT listener.
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,INTERNAL://127.0.0.1:9094,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092,INTERNAL://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093

      # One node cannot hold the default three replicas.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: "1"

      # The log is the record of a run, so nothing in it expires.
      KAFKA_LOG_RETENTION_MS: "-1"
      KAFKA_OFFSETS_RETENTION_MINUTES: "52560000"
      KAFKA_MESSAGE_MAX_BYTES: "16777216"

      # One node has nobody to hand its partitions to. Left without a leader, they would meet KAFKA-20734.
      KAFKA_CONTROLLED_SHUTDOWN_ENABLE: "false"

      # Start quickly, and recover quickly from a dead worker or broker.
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: "1000"
      KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS: "1000"
      KAFKA_BROKER_SESSION_TIMEOUT_MS: "3000"
      KAFKA_BROKER_HEARTBEAT_INTERVAL_MS: "500"
      KAFKA_LOG_CLEANER_DEDUPE_BUFFER_SIZE: "16777216"

volumes:
  kafka-data:
