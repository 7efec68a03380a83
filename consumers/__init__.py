"""Whatever consumes a stream: logs, Kafka, the daemon, replay and the command line."""
