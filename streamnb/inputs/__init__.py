"""Messages, frames and matrices become features."""
