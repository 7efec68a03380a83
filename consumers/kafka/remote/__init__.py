"""What the two client libraries' backends share: settings, retries, error codes and limits."""
