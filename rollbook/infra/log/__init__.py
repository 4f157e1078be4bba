"""One small log interface, on Apache Kafka or an embedded SQLite file."""
