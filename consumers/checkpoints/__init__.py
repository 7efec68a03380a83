"""What a stream has stored: its models, its place in its topics, and its waiting messages."""
