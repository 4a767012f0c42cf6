"""The labels of settings and environments."""

import re
from collections.abc import Iterable, Mapping, Sequence

from deepvfa.core.errors import InputError, format_suggestion
from deepvfa.report.records import CHECKSUM_SUFFIX, STOPPED_AT_KEY, Settings, find_varying_keys

LEARNING_RATE_KEY = "algo.lr"
# The keys that identify an algorithm. Labels show them even where another key determines their values.
IDENTITY_KEYS = ("algo.name", "algo._target_", STOPPED_AT_KEY)
# Tried first as distinguishing keys, because choices such as the network determine many other values.
PRIORITY_KEYS = ("network.name", "network._target_", "data", "policy", "behaviour", "optimizer.name")
SIZE_KEYS = ("steps", "num_envs")


def find_distinguishing_keys(configs: Sequence[Settings], tuned_keys: Sequence[str] = ()) -> list[str]:
    """Return a small set of keys that distinguishes all distinct `configs`, omitting keys implied by earlier ones.

    `tuned_keys` take precedence over the keys that follow them, as `algo.secondary_lr` follows `algo.lr`.
    """
    distinct_configs = list({frozenset(config.items()): config for config in configs}.values())
    varying_keys = find_varying_keys(distinct_configs)
    checksum_keys = [key for key in varying_keys if key.endswith(CHECKSUM_SUFFIX)]

    def count_groups(keys: list[str]) -> int:
        return len({tuple(map(config.get, keys)) for config in distinct_configs})

    selected_keys = [STOPPED_AT_KEY] if any(STOPPED_AT_KEY in config for config in distinct_configs) else []
    candidates = [*IDENTITY_KEYS, *PRIORITY_KEYS, *checksum_keys, *SIZE_KEYS, *tuned_keys, LEARNING_RATE_KEY]
    for key in dict.fromkeys([*candidates, *varying_keys]):
        if count_groups([*selected_keys, key]) > count_groups(selected_keys):
            selected_keys.append(key)
    return selected_keys


def format_label(config: Settings, keys: Iterable[str]) -> str:
    """Return the algorithm's name followed by the values of `keys`, such as "dqn network=mlp lr=0.001"."""
    return " ".join([config["algo.name"], *format_assignments(config, (key for key in keys if key != "algo.name"))])


def format_assignments(config: Settings, keys: Iterable[str]) -> list[str]:
    """Return "key=value" for each of `keys` that is in `config`, with the key abbreviated."""
    return [
        f"{key.removeprefix('algo.').removesuffix('.name')}={format_value(config[key])}"
        for key in keys
        if key in config
    ]


def format_value(value: object) -> str:
    return f"[{', '.join(map(format_value, value))}]" if isinstance(value, tuple) else str(value)


class Relabeler:
    """Replaces whole words of generated labels, such as "dqn" or "dqn double=True", with the user's text."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        if not isinstance(labels, Mapping) or not all(
            isinstance(text, str) and text for pair in labels.items() for text in pair
        ):
            raise InputError(f"labels={labels!r} should map text to text, such as {{'dqn': 'DQN'}}")
        alternatives = "|".join(map(re.escape, sorted(labels, key=len, reverse=True))) or "(?!)"
        self._labels, self._pattern = labels, re.compile(rf"(?<!\S)(?:{alternatives})(?!\S)")

    def format_text(self, label: str) -> str:
        return self._pattern.sub(lambda match: self._labels[match[0]], label)

    def validate_labels(self, label_sets: Sequence[set[str]]) -> None:
        """Raise InputError if a user's label matches nothing, or makes two labels in one of `label_sets` equal."""
        all_labels = {label for labels in label_sets for label in labels}
        for key in self._labels:
            if not any(f" {key} " in f" {label} " for label in all_labels):
                hint = format_suggestion(key, all_labels.union(*map(str.split, all_labels)))
                raise InputError(f"labels has '{key}', which is in no label of the report{hint}")
        for labels in label_sets:
            originals: dict[str, str] = {}
            for label in sorted(labels):
                if (other := originals.setdefault(text := self.format_text(label), label)) != label:
                    raise InputError(
                        f"labels renames both '{other}' and '{label}' to '{text}'; give them distinct labels"
                    )
