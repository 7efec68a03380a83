"""The options that several commands share, and how an option is defined."""
