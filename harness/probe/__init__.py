"""The only code that runs inside a stack: standard library alone, in Python 3.6's syntax.

It is sent with each job as the package `_harness_probe`, so its imports are relative.
"""
