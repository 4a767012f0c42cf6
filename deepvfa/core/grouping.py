"""Grouping items by a key."""

from collections.abc import Callable, Hashable, Iterable

from more_itertools import map_reduce


def group_by[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Return one list of `items` for each distinct `key(item)`, in order of first occurrence."""
    return list(map_reduce(items, key).values())
