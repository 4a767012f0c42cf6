"""Graph transformations that make Inductor generate faster CPU code."""
