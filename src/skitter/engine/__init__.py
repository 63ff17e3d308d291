"""The one loop that every request goes through."""
