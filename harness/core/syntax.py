"""Parses the user's Python code without running it."""

import ast
import warnings


def parse(source: str) -> ast.Module | SyntaxError:
    """Return the code's syntax tree, or the error that says why it has none."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(source)
        except SyntaxError as error:
            return error
        except (ValueError, RecursionError, MemoryError) as error:
            return SyntaxError(str(error))
