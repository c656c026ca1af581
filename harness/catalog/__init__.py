"""What is known of builds, toolkits, drivers and GPUs. docs/catalog.md describes the data."""
