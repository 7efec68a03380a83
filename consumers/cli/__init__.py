"""The `streamnb` command."""
