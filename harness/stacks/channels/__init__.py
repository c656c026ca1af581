"""Where a build of a framework comes from."""
