"""The scheduler, and the steps that it takes for one cell."""
