"""Starting a run of a recipe script: lock the work directory, settle the options, and write the config in force."""

import dataclasses
import fcntl
import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyspk.config.files import find_conf
from pyspk.config.loading import parse_override
from pyspk.convert.sources import resolve_model
from pyspk.data.opening import open_data
from pyspk.jobs.launchers import JobOptions
from pyspk.jobs.outputs import Outputs
from pyspk.model.card import ModelCard
from pyspk.recipe.defaults import Default, choose_default
from pyspk.recipe.experiment import EXPERIMENT_FILE, Experiment, Override, Values
from pyspk.recipe.script import ScriptOption, read_options
from pyspk.steps.prepare_data import names_of_test_sets
from pyspk.training.frontends import configured_frontend
from pyspk.training.recipe_config import Config, load_config
from pyspk.util.errors import UserError
from pyspk.util.registry import TRUST_VARIABLE

log = logging.getLogger(__name__)
CONFIG_FILE = "config.yaml"
_KEPT_CONFIG_FILE = "config-0.1.yaml"
_DATA_OPTIONS = ("train_data", "test_data", "valid_data", "unlabelled_data")


def lock_work_directory(descriptor: int, exp: Path) -> None:
    """The script keeps `descriptor` open, so the lock lasts as long as any process of its run."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(f"another run is using {exp}. Wait for it, or choose another --work-dir.") from None


def _by_name(assignments: Sequence[str], options: dict[str, ScriptOption]) -> Values:
    """From NAME=VALUE words. Empty and false values leave their option with an empty list."""
    values: Values = {}
    for name, _, value in (assignment.partition("=") for assignment in assignments):
        if name in options:
            is_unset = value == "" or (value == "false" and options[name].default == "false")
            earlier = values.get(name, []) if options[name].is_list else []
            values[name] = earlier if is_unset else [*earlier, value]
    return values


def _with_absolute_paths(values: Values, options: dict[str, ScriptOption]) -> Values:
    def absolute(name: str, value: str) -> str:
        path = find_conf(value, Path()) if name == "config" else Path(value).expanduser()
        is_path = options[name].is_path or (name == "init" and path.exists())
        return str(path.resolve()) if is_path else value

    return {name: [absolute(name, value) for value in own] for name, own in values.items()}


def _check_numbers(values: Values) -> None:
    for name, least in (("stage", 0), ("stop_stage", 0), ("nj", 1), ("ngpu", 1)):
        for value in values.get(name, []):
            if not (value.isascii() and value.isdigit()) or int(value) < least:
                raise UserError(f"--{name.replace('_', '-')} takes a whole number from {least}, not '{value}'.")
    if values.get("stage") and values.get("stop_stage") and int(values["stage"][0]) > int(values["stop_stage"][0]):
        raise UserError("--stop-stage comes before --stage.")


def _with_data(experiment: Experiment, given: Values, work: Path) -> Experiment:
    """Without options, the data is that in the work directory's data/, if there is any."""
    values = dict(experiment.values)
    if "train_data" not in values and (work / "data" / "train").is_dir():
        values["train_data"] = [str(work / "data" / "train")]
        if "test_data" not in values and (work / "data" / "test").is_dir():
            values["test_data"] = [str(work / "data" / "test")]
    has_new_data = "train_data" in given or "test_data" in given
    if "path_root" not in values or (has_new_data and "path_root" not in given):
        values["path_root"] = [str(Path.cwd())]
    return dataclasses.replace(experiment, values=values)


def _check_inputs(experiment: Experiment, given: Values, options: dict[str, ScriptOption], exp: Path) -> None:
    for name in (*_DATA_OPTIONS, "trials", "egs_dir", "path_root"):
        for value in given.get(name, []):
            if not Path(value).exists():
                raise UserError(f"{options[name].flag}: {value} does not exist.")
    for name in _DATA_OPTIONS:
        for value in experiment.values.get(name, []):
            if exp.resolve().is_relative_to(value):
                raise UserError(f"{value} holds {exp}, where the recipe writes. Choose another --work-dir.")
    # A script with a default config is a corpus recipe, which prepares its own data.
    if "train_data" not in experiment.values and not ("config" in options and options["config"].has_default):
        for name in ("test_data", "valid_data", "trials", "prepared_feats"):
            if name in experiment.values:
                raise UserError(f"--{name.replace('_', '-')} needs --train-data.")


def _implied_overrides(experiment: Experiment) -> list[Override]:
    """The config values that options stand for."""
    overrides: list[Override] = []
    if experiment.value("prepared_feats") == "true":
        overrides.append({"features": {"prepared": True}})
    if egs := experiment.value("egs_dir"):
        overrides.append({"data": {"egs_dir": egs}})
    if source := experiment.value("init"):
        overrides.append({"train": {"init": str(resolve_model(source))}})
    for option, key in (("musan", "noise_dir"), ("rirs", "rir_dir")):
        if folder := experiment.value(option):
            overrides.append({"augment": {key: folder}})
    return overrides


def _as_assignment(override: Any) -> str:
    keys = []
    while isinstance(override, dict) and len(override) == 1:
        [(key, override)] = override.items()
        keys.append(key)
    return f"{'.'.join(keys)}={override}"


def _with_default_config(experiment: Experiment, overrides: list[Override]) -> Experiment:
    """The choice is made once for the data, so that a run continues as it began."""
    train_data = experiment.value("train_data")
    if "config" in experiment.values or experiment.chosen or train_data is None:
        return experiment
    if not Path(train_data).is_dir():  # The script may be about to make it.
        return dataclasses.replace(experiment, chosen=Default("cpu.yaml").as_json())
    settings = load_config(find_conf("cpu.yaml"), overrides)
    train = open_data(Path(train_data), Path(experiment.value("path_root") or ""), settings.data.name_pattern)
    return dataclasses.replace(experiment, chosen=choose_default(train, settings.train.init).as_json())


def _config_in_force(experiment: Experiment, overrides: list[Override]) -> Config:
    default = Default(**experiment.chosen) if experiment.chosen else Default("demo.yaml")
    if given := experiment.value("config"):
        default = Default(given)
    path = find_conf(default.config)
    config = load_config(path, [*map(parse_override, default.changes), *overrides])
    # A bad .conf or initial model is refused before anything runs.
    configured_frontend(config)
    if config.train.init:
        ModelCard.read(config.train.init).torch_network(config.train.init)
    data = [value for name in _DATA_OPTIONS for value in experiment.values.get(name, [])]
    log.info("Config: %s", path)
    for assignment, reason in default.changes.items():
        log.info("  with %s, since %s", assignment, reason)
    if overrides:
        log.info("Changed by your options: %s", ", ".join(map(_as_assignment, overrides)))
    if data:
        log.info("Data: %s", ", ".join(data))
    return config


def _shell_variables(experiment: Experiment, options: dict[str, ScriptOption], config: Config, exp: Path) -> Values:
    variables = {name: experiment.values.get(name, []) for name in experiment.defaults}
    variables |= {
        name: ["false"] for name, value in variables.items() if not value and options[name].default == "false"
    }
    return variables | {
        "conf": [str(exp / CONFIG_FILE)],
        "parent": [str(config.train.init or "")],
        "heads": config.heads,
        "models": [str(exp / name) for name in config.models],
        "test_sets": names_of_test_sets(*(experiment.values.get(name, []) for name in ("test_data", "trials"))),
        "device": [config.runtime.device],
        TRUST_VARIABLE: [",".join(filter(None, [os.environ.get(TRUST_VARIABLE), *config.import_paths]))],
    }


def _with_released_voxceleb_parts(experiment: Experiment) -> Experiment:
    """Before it had --train-parts, the VoxCeleb recipe trained on every part. Such an experiment keeps its data."""
    if "vox2" not in experiment.values or "train_parts" in experiment.defaults:
        return experiment
    values = experiment.values | {"train_parts": ["vox1 vox2-dev vox2-test"]}
    return dataclasses.replace(experiment, values=values, defaults=experiment.defaults | {"train_parts": ""})


def _read_experiment(exp: Path) -> Experiment:
    """Format 1 named conf/cpu.yaml, which has changed since. Such an experiment keeps the config that it had."""
    experiment = _with_released_voxceleb_parts(Experiment.read(exp / EXPERIMENT_FILE))
    default = "cpu.yaml" if "train_data" in experiment.values else "demo.yaml"
    had_cpu_config = Path(experiment.value("config") or default).name == "cpu.yaml"
    if experiment.script or not had_cpu_config or not (exp / CONFIG_FILE).is_file():
        return experiment
    with Outputs(exp, "kept-config").writing() as folder:
        shutil.copyfile(exp / CONFIG_FILE, folder / _KEPT_CONFIG_FILE)
    values = experiment.values | {"config": [str(exp.resolve() / _KEPT_CONFIG_FILE)]}
    return dataclasses.replace(experiment, values=values, overrides=[])


def start_run(scripts: Sequence[Path], exp: Path, current: Sequence[str], given_words: Sequence[str]) -> Values:
    """Check the options, and only then remember them. Returns the shell variables that the script is to set.

    `current` has each option's NAME=VALUE in the script, after parsing. `given_words` are those of the command line.
    """
    options = read_options(scripts)
    values, given = _by_name(current, options), _by_name(given_words, options)
    _check_numbers(values)
    JobOptions(launcher=" ".join(values.get("cmd", []))).launcher_words()
    # What is given for a list stands after its default.
    defaults = {name: values.get(name, []) for name in options}
    defaults = {name: own[: len(own) - len(given.get(name, []))] for name, own in defaults.items()}
    defaults, given = _with_absolute_paths(defaults, options), _with_absolute_paths(given, options)

    is_new = not (exp / EXPERIMENT_FILE).is_file()
    earlier = Experiment() if is_new else _read_experiment(exp)
    overrides = [parse_override(assignment) for assignment in given.get("set", [])]
    experiment = earlier.continued(str(scripts[-1].resolve()), options, defaults, given, overrides)
    experiment = _with_data(experiment, given, exp.resolve().parent)
    _check_inputs(experiment, given, options, exp)
    log.info("%s the experiment in %s", "Starting" if is_new else "Continuing", exp)
    script_overrides = [parse_override(assignment) for assignment in defaults.get("set", [])]
    overrides = [*script_overrides, *experiment.overrides, *_implied_overrides(experiment)]
    experiment = _with_default_config(experiment, overrides)
    config = _config_in_force(experiment, overrides)
    with Outputs(exp, "options").writing() as folder:
        config.write(folder / CONFIG_FILE)
        experiment.write(folder)
    return _shell_variables(experiment, options, config, exp)
