"""Builds a stack and runs a job in it: in a container, a venv, or the interpreter at hand."""
