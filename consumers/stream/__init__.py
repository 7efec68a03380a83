"""What a stream is made of: batches of records, their times and their outcomes."""
