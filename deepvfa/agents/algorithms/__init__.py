"""One family of algorithms per module, each with its config schema."""
