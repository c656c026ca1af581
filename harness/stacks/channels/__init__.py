"""Where a build of torch comes from. Each channel has `locate`, which gives its requirement."""
