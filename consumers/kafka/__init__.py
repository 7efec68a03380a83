"""Kafka behind one narrow interface (client.py), and topics as a source of batches (feed.py)."""
