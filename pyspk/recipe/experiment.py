"""exp/experiment.json: the options that a work directory remembers."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pyspk.recipe.script import EMPTY_DEFAULTS, ScriptOption
from pyspk.util.files import check_format_version, read_json, write_json

FORMAT_VERSION = 2
EXPERIMENT_FILE = "experiment.json"
# These say how one run goes, and not what the experiment is.
_NOT_REMEMBERED = ("stage", "stop_stage", "force", "work_dir", "nj", "cmd", "set")
# An option stops applying when the one that it qualifies changes.
_QUALIFIERS = {
    "train_data": ("valid_data", "prepared_feats", "egs_dir"),
    "test_data": ("trials",),
    "trials": ("label_column",),
}

Values = dict[str, list[str]]
Override = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    """`values` has the options that are set, each as a list, with absolute paths. `overrides` are those of --set.

    `script` and its `defaults` show what the user has edited by the next run. `chosen` is the config that pyspk
    chose because none was given.
    """

    values: Values = field(default_factory=dict)
    overrides: list[Override] = field(default_factory=list)
    script: str = ""
    defaults: dict[str, str] = field(default_factory=dict)
    chosen: dict[str, Any] | None = None

    def value(self, name: str) -> str | None:
        return self.values[name][0] if name in self.values else None

    @classmethod
    def read(cls, path: Path) -> Self:
        stored = read_json(path)
        version = stored.pop("format_version", 1)
        check_format_version(path, version, FORMAT_VERSION)
        return cls(**stored) if version > 1 else cls._from_version_1(stored)

    @classmethod
    def _from_version_1(cls, stored: dict[str, Any]) -> Self:
        """It had one value or null for each option, and could not tell defaults from what was given."""
        overrides = stored.pop("overrides")
        values = {name: ["true" if value is True else value] for name, value in stored.items() if value}
        return cls(values, overrides)

    def write(self, folder: Path) -> None:
        write_json(folder / EXPERIMENT_FILE, {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    def _default_applies(self, option: ScriptOption, script: str) -> bool:
        """A script's default beats what is remembered only if it is new: the user has edited it, or copied it."""
        if not self.script:
            return option.name not in self.values
        earlier = self.defaults.get(option.name)
        if option.default == earlier or (earlier in EMPTY_DEFAULTS and not option.has_default):
            return False
        return script == self.script or option.has_default

    def continued(
        self,
        script: str,
        options: Mapping[str, ScriptOption],
        defaults: Values,
        given: Values,
        overrides: list[Override],
    ) -> Self:
        """The experiment of a new run, in which the user has `given` some options, and `overrides` with --set."""
        options = {name: option for name, option in options.items() if name not in _NOT_REMEMBERED}
        new = {name: defaults[name] for name, option in options.items() if self._default_applies(option, script)}
        new |= {name: given[name] for name in options if name in given}
        changed = {name for name, value in new.items() if value != self.values.get(name, [])}

        values = dict(self.values)
        for name, qualifiers in _QUALIFIERS.items():
            if name in changed:
                values |= {qualifier: defaults.get(qualifier, []) for qualifier in qualifiers}
                changed.update(qualifiers)
        values |= new

        kept = [] if "config" in changed else [override for override in self.overrides if override not in overrides]
        script_defaults = {name: option.default for name, option in options.items()}
        values = {name: value for name, value in values.items() if value}
        chosen = None if changed & {"train_data", "init"} else self.chosen
        return type(self)(values, kept + overrides, script, script_defaults, chosen)
