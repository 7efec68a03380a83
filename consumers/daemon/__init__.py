"""The daemon: the one loop between Kafka topics, exactly once, alone or in a group."""
