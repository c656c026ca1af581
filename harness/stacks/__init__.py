"""Resolves a cell to a locked stack, or says why none exists."""
