"""Labels that come apart from their messages, and are joined to them by id."""
