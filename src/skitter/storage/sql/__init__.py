"""The built-in backends: one implementation in SQL, on several databases."""
