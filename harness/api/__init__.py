"""The operations that the commands call. `public` offers them to Python programs."""
