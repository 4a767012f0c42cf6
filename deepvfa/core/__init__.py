"""Utilities that all other packages share: tensor trees, config schemas, random numbers, spaces and errors."""
