"""The files of a run directory. None of them depends on the directory's path, so it can be moved."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from cachetools import LRUCache, cached

from deepvfa.core.errors import InputError
from deepvfa.core.resources import PRETRAINED
from deepvfa.core.version import __version__
from deepvfa.runs import slurm
from deepvfa.runs.atomic_io import FORMAT_VERSION, lock_directory, read_json, write_bytes, write_json
from deepvfa.runs.migrations import migrate_config

RECORDED_PACKAGES = ("torch", "numpy", "gymnasium", "ale-py", "hydra-core")  # in versions.json
_RUN_DIR_HINT = "choose another hydra.run.dir"


@dataclass(frozen=True)
class RunDirectory:
    """Locates, reads and writes the files of the run at `path`."""

    path: Path

    @property
    def config_path(self) -> Path:
        return self.path / "config.yaml"

    @property
    def summary_path(self) -> Path:
        return self.path / "summary.json"

    @property
    def versions_path(self) -> Path:
        return self.path / "versions.json"

    @property
    def log_path(self) -> Path:
        return self.path / "train.log"

    @property
    def transitions_path(self) -> Path:
        return self.path / "transitions.npz"

    @property
    def checkpoint_directory(self) -> Path:
        return self.path / "checkpoints"

    def get_checkpoint_path(self, name: str) -> Path:
        """Return the path of the checkpoint `name`: "final", "last" or "best"."""
        return self.checkpoint_directory / f"{name}.pt"

    @property
    def contains_run(self) -> bool:
        return self.config_path.exists()

    @property
    def slurm_job(self) -> str | None:
        """The ID of the Slurm job that most recently started or resumed this run, if one did."""
        return self._read_versions().get("slurm_job")

    def validate_unused(self) -> None:
        if self.contains_run:
            raise InputError(f"cannot start a run in {self.path}: it already contains a run; {_RUN_DIR_HINT}")

    @contextmanager
    def open_run(self, config_dict: dict[str, Any], resuming: bool = False) -> Iterator[None]:
        """Lock the directory, and initialize a run in it if it has none. An existing run requires `resuming`."""
        try:
            if not resuming:
                self.validate_unused()
            self.checkpoint_directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot start a run in {self.path}: {error.strerror}; {_RUN_DIR_HINT}") from None
        with lock_directory(self.path):
            if not resuming:
                self.validate_unused()  # another process may have started a run before the lock was acquired
            if not self.contains_run:
                self._write_metadata(config_dict)
            yield

    def reopen_run(self, config_dict: dict[str, Any]) -> None:
        """Mark the run as in progress: save `config_dict`, rename final.pt to last.pt and delete summary.json."""
        self._write_metadata(config_dict)
        if (final_path := self.get_checkpoint_path("final")).exists():
            final_path.replace(self.get_checkpoint_path("last"))
        self.summary_path.unlink(missing_ok=True)

    def read_config(self) -> dict[str, Any]:
        """Return the migrated config as a plain dict. Interpolations and `_target_` keys are not evaluated."""
        try:
            config_dict = yaml.load(self.config_path.read_bytes(), yaml.CSafeLoader)
        except yaml.YAMLError:
            config_dict = None
        match config_dict:
            case {"algo": dict(), "env": dict()}:
                return migrate_config(config_dict)
        raise InputError(f"{self.config_path} is corrupt: expected a run config with the sections algo and env")

    def read_summary(self) -> dict[str, Any] | None:
        """Return the contents of summary.json, or None if the run has not started, is in progress or was killed."""
        return read_json(self.summary_path) if self.summary_path.exists() else None

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_json(self.summary_path, {"format_version": FORMAT_VERSION} | summary)

    def rotate_transitions_file(self, steps: int) -> None:
        """Rename transitions.npz, if it exists, to transitions-to-`steps`.npz."""
        if self.transitions_path.exists():
            self.transitions_path.replace(self.transitions_path.with_stem(f"transitions-to-{steps}"))

    def _write_metadata(self, config_dict: dict[str, Any]) -> None:
        """Write config.yaml and versions.json, whose key `earlier` lists the previous, different entries."""
        versions: dict[str, Any] = dict(_get_versions())
        if job_id := slurm.get_job_id():
            versions["slurm_job"] = job_id
        previous_versions = self._read_versions()
        history = previous_versions.pop("earlier", [])
        if previous_versions and previous_versions != versions:
            history.append(previous_versions)
        write_json(self.versions_path, versions | ({"earlier": history} if history else {}))
        write_bytes(self.config_path, b"".join(_encode_yaml({key: value}) for key, value in config_dict.items()))

    def _read_versions(self) -> dict[str, Any]:
        return read_json(self.versions_path) if self.versions_path.exists() else {}


@cached(LRUCache(1024), key=repr)
def _encode_yaml(entry: dict[str, Any]) -> bytes:
    """Return the YAML of one top-level key. That is slow, and the jobs of a sweep have most values in common."""
    return yaml.dump(entry, Dumper=yaml.CSafeDumper, encoding="utf-8", allow_unicode=True, sort_keys=False)


@cache
def _get_versions() -> dict[str, str]:
    package_versions = {name: version(name) for name in RECORDED_PACKAGES}
    return {"deepvfa": __version__, "python": platform.python_version()} | package_versions


def find_checkpoint(path: str | PathLike[str]) -> Path:
    """Return `path` if it is a file, its latest checkpoint if it is a run directory, or that pretrained agent's."""
    path = Path(path).expanduser()
    for candidate in (path, *map(RunDirectory(path).get_checkpoint_path, ("final", "last", "best"))):
        if candidate.is_file():
            return candidate
    pretrained_paths = {file.stem: file for file in PRETRAINED.glob("*.pt")}
    if str(path) in pretrained_paths and not path.exists():
        return pretrained_paths[str(path)]
    raise InputError(f"{path} contains no checkpoint" if path.exists() else f"{path} does not exist")
