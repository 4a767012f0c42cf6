"""Finds run directories, and reads their settings and summaries."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import yaml
from natsort import natsorted

from deepvfa.core.errors import InputError, get_first_line
from deepvfa.core.tree import flatten_tree
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.manifest import SweepManifest
from deepvfa.runs.migrations import migrate_config

Settings = dict[str, Any]  # dotted config key -> hashable value

# Besides its config, a run's settings have these keys, which come from its summary.
STOPPED_AT_KEY = "stopped_at"  # the step or iteration at which a callback ended the run
CHECKSUM_SUFFIX = ".checksum"  # follows a config key that names a file or code, as in "data.checksum"

READ_ERRORS = (InputError, OSError, KeyError, TypeError, AttributeError)  # what a corrupt run directory can raise
MANIFEST_NAME = SweepManifest.get_path(Path()).name
SECTION_START = re.compile(rb"\n(?=[a-z])")  # precedes each top-level key of config.yaml


class RunLike(Protocol):
    """A `Run`."""

    @property
    def path(self) -> Path: ...


RunSource = str | os.PathLike[str] | RunLike  # a `Run`, or a directory to search for runs
RunSources = RunSource | Iterable[RunSource]


class SearchRoot(NamedTuple):
    path: Path  # absolute
    parent: Path  # the run directories that are found are named relative to this directory
    is_run_object: bool


@dataclass(frozen=True)
class RunRecord:
    path: Path
    name: str
    status: str  # that of the summary, or else "unfinished", "not started" or "corrupt"
    settings: Settings = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    error_message: str = ""  # if it is corrupt

    @property
    def protocol(self) -> str | None:
        """The protocol label of the final evaluation."""
        final_score = self.summary.get("scores", {}).get("final") or {}
        return final_score.get("protocol", self.summary.get("protocol"))

    @property
    def is_full_batch(self) -> bool:
        return "algo.iterations" in self.settings


def resolve_search_roots(sources: RunSources) -> list[SearchRoot]:
    """Return the directories that `sources` name, or raise InputError."""
    is_collection = isinstance(sources, Iterable) and not isinstance(sources, str)
    roots = []
    for source in sources if is_collection else [sources]:  # type: ignore[union-attr]
        is_run_object = not isinstance(source, str | os.PathLike)
        location = getattr(source, "path", None) if is_run_object else source
        if not isinstance(location, str | os.PathLike):
            raise InputError(f"runs should be a path, a Run or a list of them, not {type(source).__name__}")
        if not (path := Path(location).expanduser().resolve()).is_dir():
            raise InputError(f"{location} is not a directory")
        roots.append(SearchRoot(path, path.parent.parent if is_run_object else path.parent, is_run_object))
    return roots


def read_records(roots: Sequence[SearchRoot]) -> list[RunRecord]:
    """Return a record of each run under `roots`, including the jobs of a sweep that never started."""
    records: dict[str, RunRecord] = {}
    for root in roots:
        job_configs = dict(_find_runs(root.path))
        for path in natsorted(job_configs.keys() - records.keys()):
            name = path.removeprefix(str(root.parent)).lstrip(os.sep)
            try:
                records[path] = _read_record(RunDirectory(Path(path)), name, job_configs[path])
            except READ_ERRORS as error:
                records[path] = RunRecord(Path(path), name, "corrupt", error_message=format_read_error(error, path))
    if not records:
        raise InputError(f"no usable run: none was found in {', '.join(str(root.path) for root in roots) or 'runs=[]'}")
    return list(records.values())


def format_read_error(error: BaseException, run_path: Path | str) -> str:
    """Return the message for one of `READ_ERRORS`, with file names relative to `run_path`."""
    if isinstance(error, InputError):
        return str(error).replace(f"{run_path}{os.sep}", "")
    return f"corrupt: {type(error).__name__}, {get_first_line(error)}"


def find_varying_keys(all_settings: Sequence[Settings]) -> list[str]:
    """Return the keys whose value is not the same in all of `all_settings`. A missing key counts as None."""
    keys = {key: None for settings in all_settings for key in settings}
    return [key for key in keys if len({settings.get(key) for settings in all_settings}) > 1]


def _find_runs(root: Path) -> Iterator[tuple[str, dict[str, Any] | None]]:
    """Yield the path of each run directory, with its job's config if a manifest lists it. A later pair has priority."""
    for directory, subdirectory_names, file_names in os.walk(root):
        if "versions.json" in file_names or "summary.json" in file_names:
            subdirectory_names[:] = [name for name in subdirectory_names if name != "checkpoints"]
            yield directory, None
        if MANIFEST_NAME in file_names:
            try:
                jobs = SweepManifest.from_directory(Path(directory)).jobs
            except InputError:
                continue  # the sweep's started runs are found without its manifest
            yield from ((str(Path(directory, job.directory_name)), job.config) for job in jobs)


def _read_record(run_directory: RunDirectory, name: str, job_config: dict[str, Any] | None) -> RunRecord:
    summary = run_directory.read_summary()
    if summary is None and not run_directory.contains_run:
        return RunRecord(run_directory.path, name, "not started", _flatten_config(job_config or {}))
    settings = _flatten_config(_read_config(run_directory))
    if summary is None:
        return RunRecord(run_directory.path, name, "unfinished", settings)
    settings |= {key + CHECKSUM_SUFFIX: checksum for key, checksum in summary.get("inputs", {}).items()}
    # Releases up to 0.4.0 have no flag. Their full-batch runs store the size of the dataset as `steps`.
    is_short = "iterations" not in summary and summary.get("steps", settings["steps"]) < settings["steps"]
    if summary["status"] == "finished" and summary.get("stopped_early", is_short):
        settings[STOPPED_AT_KEY] = summary.get("iterations", summary["steps"])
    return RunRecord(run_directory.path, name, summary["status"], settings, summary)


def _read_config(run_directory: RunDirectory) -> dict[str, Any]:
    """Return `run_directory.read_config()`, several times faster: runs share most sections, each parsed only once."""
    try:
        sections = SECTION_START.split(run_directory.config_path.read_bytes())
        config_dict = {key: value for section in sections for key, value in _parse_yaml(section).items()}
        if isinstance(config_dict["algo"], dict) and isinstance(config_dict["env"], dict):
            return migrate_config(config_dict)
    except (yaml.YAMLError, AttributeError, KeyError):
        pass  # the file is corrupt, or its sections are not independent, as with a YAML alias
    return run_directory.read_config()


@lru_cache(maxsize=4096)
def _parse_yaml(text: bytes) -> Any:
    return yaml.load(text, yaml.CSafeLoader)


def _flatten_config(config_dict: dict[str, Any]) -> Settings:
    return {key: _make_hashable(value) for key, value in flatten_tree(config_dict, ".").items()}


def _make_hashable(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_make_hashable, value))
    return str(value) if isinstance(value, dict) else value
