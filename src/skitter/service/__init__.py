"""The engine behind a network boundary. Its modules need the `server` extra."""
