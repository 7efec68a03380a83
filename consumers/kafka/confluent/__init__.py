"""The client interface on confluent-kafka, which wraps librdkafka."""
