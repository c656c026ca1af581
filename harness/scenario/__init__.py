"""Reads and checks a scenario, and expands its matrix."""
