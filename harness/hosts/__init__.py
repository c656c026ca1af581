"""The places where jobs execute, and the rules for choosing and locking their GPUs."""
