"""Jobs and job batches, and the composition of each job's overrides into a validated config."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict

from deepvfa.config.compose import resolve_config, validate_no_shadowed_files
from deepvfa.config.errors import convert_hydra_errors
from deepvfa.config.schema import RunConfig, validate_config, validate_new_config
from deepvfa.config.unused_keys import validate_sweep_settings
from deepvfa.core.errors import InputError
from deepvfa.core.tree import flatten_tree
from deepvfa.core.user_code import UserObjects
from deepvfa.runs.manifest import JobBatchRecord, JobRecord, validate_relative_path
from deepvfa.sweeps.object_table import UserObjectTable
from deepvfa.training.resources import ResourceRequirements

DEFAULT_SUBDIR = "${hydra.job.num}"  # the default of hydra.sweep.subdir
# The numbers that Hydra's grammar and Python parse alike, outside the `hydra` section.
NUMERIC_OVERRIDE = re.compile(r"(?!hydra\.)([\w.]+)=(-?(?:0|[1-9]\d*))((?:\.\d+)?(?:e[-+]?\d+)?)", re.ASCII)
PLAIN_REFERENCE = re.compile(r"\$\{(oc\.select:)?[\w.,]+\}")


@dataclass(frozen=True)
class Job:
    """One run of a sweep."""

    directory_name: str  # the run directory, relative to the sweep directory
    label: str  # the overrides that distinguish it from the other jobs
    config: RunConfig
    user_objects: UserObjects = field(default_factory=dict, compare=False)

    @classmethod
    def from_record(cls, record: JobRecord, object_table: UserObjectTable) -> "Job":
        config = validate_config(record.config)
        return cls(record.directory_name, record.label, config, object_table.find_objects(config))

    def to_record(self) -> JobRecord:
        return JobRecord(self.directory_name, self.label, self.config.model_dump())


@dataclass(frozen=True)
class JobBatch:
    """Jobs that one worker trains together, vectorized with `vmap`."""

    jobs: list[Job]
    # Multiplies the estimated benefit of compiling, because several runs and job batches use the compiled program.
    compile_gain_factor: int = 1
    requirements: ResourceRequirements | None = None  # of one job on this machine, once the jobs have been validated

    @classmethod
    def from_record(cls, record: JobBatchRecord, object_table: UserObjectTable) -> "JobBatch":
        return cls([Job.from_record(job, object_table) for job in record.jobs], record.compile_gain_factor)

    def to_record(self) -> JobBatchRecord:
        return JobBatchRecord([job.to_record() for job in self.jobs], self.compile_gain_factor)


def compose_jobs(
    context: HydraContext,
    sweep_config: DictConfig,
    job_overrides: Sequence[Sequence[str]],
    first_job_index: int,
    object_table: UserObjectTable,
) -> list[Job]:
    """Return one job for each list in `job_overrides`. Raise an `InputError` that names the first invalid job."""
    common_overrides = set.intersection(*map(set, job_overrides))
    config_cache = _JobConfigCache(context, sweep_config)
    jobs: dict[str, Job] = {}
    for job_index, overrides in enumerate(job_overrides, first_job_index):
        label = " ".join(object_table.format_label(item) for item in overrides if item not in common_overrides)
        overrides, user_objects = object_table.expand_overrides(overrides)
        try:
            with convert_hydra_errors():
                config_dict, directory_name = config_cache.compose_job(overrides, job_index)
            validate_relative_path(directory_name)
            config = validate_new_config(config_dict, user_objects)
        except InputError as error:
            raise wrap_job_error(str(job_index), label, error) from None
        if directory_name in jobs:
            raise InputError(
                f"hydra.sweep.subdir gives two jobs the same directory '{directory_name}', expected one per job"
            )
        jobs[directory_name] = Job(directory_name, label, config, user_objects)
    validate_sweep_settings(sweep_config, job_overrides, [job.config for job in jobs.values()], first_job_index)
    return list(jobs.values())


def wrap_job_error(job_name: str, label: str, error: InputError) -> InputError:
    """Return `error` with `job_name` and `label` prefixed to its message."""
    return InputError(f"job {job_name} ({label}): {error}" if label else f"job {job_name}: {error}")


class _JobConfigCache:
    """Composes jobs that differ only in numeric overrides once, because Hydra takes about 0.1 seconds per job."""

    def __init__(self, context: HydraContext, sweep_config: DictConfig) -> None:
        self._context, self._sweep_config = context, sweep_config
        self._templates: dict[tuple[str, ...], _ConfigTemplate] = {}  # keyed by the overrides, without numeric values

    def compose_job(self, overrides: Sequence[str], job_index: int) -> tuple[dict[str, Any], str]:
        """Return the job's resolved config and its directory name."""
        parsed_overrides = list(map(_parse_numeric_override, overrides))
        numeric_values = dict(filter(None, parsed_overrides))
        cache_key = tuple(
            parsed[0] if parsed else override for parsed, override in zip(parsed_overrides, overrides, strict=True)
        )
        if (template := self._templates.get(cache_key)) is not None:
            return template.resolve_values(numeric_values), str(job_index)

        composed = self._context.config_loader.load_sweep_config(self._sweep_config, list(overrides))
        with open_dict(composed):
            composed.hydra.job.id, composed.hydra.job.num = str(job_index), job_index
        HydraConfig.instance().set_config(composed)
        validate_no_shadowed_files(composed.hydra)
        config_dict = resolve_config(composed)
        if _is_cacheable(composed, numeric_values):
            self._templates[cache_key] = _ConfigTemplate(composed, config_dict)
        return config_dict, str(composed.hydra.sweep.subdir)


class _ConfigTemplate:
    """The config of one job, from which those with other numeric values are derived."""

    def __init__(self, composed: DictConfig, config_dict: dict[str, Any]) -> None:
        self._composed, self._config_dict = composed, config_dict
        unresolved: Any = OmegaConf.to_container(composed)
        del unresolved["hydra"]
        leaves = flatten_tree(unresolved, ".")
        self._interpolations = {key: str(value) for key, value in leaves.items() if "${" in str(value)}
        self._referenced_names = set(re.findall(r"\w+", " ".join(self._interpolations.values())))
        # A resolver, or a reference to a whole section, may depend on any value.
        self._has_hidden_references = not all(
            PLAIN_REFERENCE.fullmatch(text) and not OmegaConf.is_config(OmegaConf.select(composed, key))
            for key, text in self._interpolations.items()
        )
        self._referenced_values: dict[str, float] = {}  # that the interpolations were last evaluated with

    def resolve_values(self, numeric_values: dict[str, float]) -> dict[str, Any]:
        """Return the resolved config with `numeric_values`. OmegaConf is slow, so it only evaluates what may change."""
        referenced_values = {
            key: value
            for key, value in numeric_values.items()
            if self._has_hidden_references or key.rpartition(".")[2] in self._referenced_names
        }
        if self._has_hidden_references or repr(referenced_values) != repr(self._referenced_values):
            self._referenced_values = referenced_values
            for key, number in referenced_values.items():
                OmegaConf.update(self._composed, key, number)
            for key in self._interpolations:
                value = OmegaConf.select(self._composed, key, throw_on_missing=True)
                if OmegaConf.is_config(value):
                    value = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
                self._config_dict = _replace_value(self._config_dict, key.split("."), value)
        config_dict = self._config_dict
        for key, number in numeric_values.items():
            config_dict = _replace_value(config_dict, key.split("."), number)
        return config_dict


def _replace_value(container: Any, key_parts: list[str], value: Any) -> Any:
    """Return `container`, a nested dict or list, with `value` at `key_parts`. Only the changed levels are copied."""
    if not key_parts:
        return value
    container, key = container.copy(), int(key_parts[0]) if isinstance(container, list) else key_parts[0]
    container[key] = _replace_value(container[key], key_parts[1:], value)
    return container


def _parse_numeric_override(override: str) -> tuple[str, float] | None:
    """Return (key, value) if `override` sets a key outside `hydra.` to a number, and None otherwise."""
    if not (match := NUMERIC_OVERRIDE.fullmatch(override)):
        return None
    key, integer_part, fraction = match.groups()
    return key, float(integer_part + fraction) if fraction else int(integer_part)


def _is_cacheable(composed: DictConfig, numeric_values: dict[str, float]) -> bool:
    """Return whether `composed` can be reused with other `numeric_values`.

    It cannot if a number selected a config file or was itself overridden, or if a value depends on the job's identity.
    """
    unresolved: Any = OmegaConf.to_container(composed)
    if unresolved.pop("hydra")["sweep"]["subdir"] != DEFAULT_SUBDIR or "hydra" in repr(unresolved):
        return False
    return all(OmegaConf.select(composed, key) == value for key, value in numeric_values.items())
