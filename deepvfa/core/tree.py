"""Tensor trees: nested dicts with tensors as leaves."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # `deepvfa report` and `deepvfa --help` must not import PyTorch
    import torch

TensorTree = dict[str, Any]
State = TensorTree  # the state of a run or of one of its components, updated in place
Batch = TensorTree  # columns of transitions, whose leaves share their leading dimensions

# Subtrees with these keys are handled specially.
SHARED = "shared"  # constant, identical for all vectorized runs, and never saved
STORAGE = "storage"  # bulk memory that only resuming needs. Zero-initialized, except images, which are uninitialized


class TensorSpec(NamedTuple):
    """The shape and dtype of a tensor."""

    shape: tuple[int, ...]
    dtype: "torch.dtype"


def flatten_tree(tree: Mapping[str, Any], separator: str = "/") -> dict[str, Any]:
    """Return the leaves of `tree` by path: {"a": {"b": x}} -> {"a/b": x}."""
    leaves: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            leaves |= {f"{key}{separator}{path}": leaf for path, leaf in flatten_tree(value, separator).items()}
        else:
            leaves[key] = value
    return leaves


def unflatten_tree(leaves: Mapping[str, Any]) -> TensorTree:
    """Return the tree whose `flatten_tree` is `leaves`. It has no empty subtree."""
    tree: TensorTree = {}
    for path, leaf in leaves.items():
        *keys, name = path.split("/")
        reduce(lambda subtree, key: subtree.setdefault(key, {}), keys, tree)[name] = leaf
    return tree


def get_storage_leaves(state: State) -> dict[str, Any]:
    """Return the leaves in the `STORAGE` subtrees of `state`, by path."""
    return {path: leaf for path, leaf in flatten_tree(state).items() if STORAGE in path.split("/")}


def tree_map(function: Callable[..., Any], tree: Any, *other_trees: Any) -> Any:
    """Return the tree of `function(leaf, *other_leaves)`. `other_trees` have the structure of `tree`.

    Anything but a dict is a leaf, and a leaf alone is a tree too.
    """
    if not isinstance(tree, dict):
        return function(tree, *other_trees)
    return {
        key: tree_map(function, subtree, *(other_tree[key] for other_tree in other_trees))
        for key, subtree in tree.items()
    }


def get_leaves(tree: Any) -> list[Any]:
    """Return the leaves of `tree`, which may itself be a leaf."""
    return list(flatten_tree(tree).values()) if isinstance(tree, dict) else [tree]


def select_rows(tree: Any, index: Any) -> Any:
    """Return the tree of `leaf[index]`."""
    return tree_map(lambda leaf: leaf[index], tree)


def copy_tree_(destination: Any, source: Any) -> None:
    """Overwrite each leaf of `destination` in place with the corresponding leaf of `source`."""
    tree_map(lambda leaf, source_leaf: leaf.copy_(source_leaf), destination, source)
