"""Fixed datasets of transitions: loading, validation and writing."""
