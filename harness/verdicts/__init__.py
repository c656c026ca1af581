"""From attempts to verdicts, and from verdicts to a rule and an exit code. No I/O."""
