"""The options of run.sh, which a work directory remembers, and the places of its outputs."""

import dataclasses
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pyspk.config.files import find_conf
from pyspk.steps.config import Config, load_config
from pyspk.util.errors import UserError
from pyspk.util.files import read_json, write_json

log = logging.getLogger(__name__)
PARTS = ("train", "valid", "test")
# An option stops applying when the one that it qualifies changes.
_QUALIFIERS = {
    "config": ("overrides",),
    "train_data": ("valid_data", "prepared_feats", "egs_dir"),
    "test_data": ("trials",),
    "trials": ("label_column",),
}


@dataclass(frozen=True)
class Options:
    """Paths are absolute. None means that the user has not said."""

    config: str | None = None
    overrides: list[dict[str, Any]] = field(default_factory=list)
    train_data: str | None = None
    test_data: str | None = None
    valid_data: str | None = None
    trials: str | None = None
    label_column: str | None = None
    prepared_feats: bool | None = None
    egs_dir: str | None = None
    path_root: str | None = None

    def updated(self, given: Self) -> Self:
        values, new = dataclasses.asdict(self), dataclasses.asdict(given)
        for name, qualifiers in _QUALIFIERS.items():
            if new[name] not in (None, values[name]):
                values |= {qualifier: getattr(Options(), qualifier) for qualifier in qualifiers}
        overrides = [old for old in values["overrides"] if old not in given.overrides] + given.overrides
        values |= {name: value for name, value in new.items() if value is not None}
        return dataclasses.replace(type(self)(**values), overrides=overrides)


@dataclass(frozen=True)
class Experiment:
    work: Path
    options: Options
    config: Config

    @property
    def exp(self) -> Path:
        return self.work / "exp"

    @property
    def is_demo(self) -> bool:
        return self.options.train_data is None

    def data_dir(self, part: str) -> Path:
        return self.exp / "data" / part

    @property
    def egs_dir(self) -> Path:
        return Path(self.options.egs_dir) if self.options.egs_dir else self.exp / "egs"

    def xvectors(self, model: str, part: str) -> Path:
        return self.exp / model / f"xvectors_{part}"

    @classmethod
    def open(cls, work: Path) -> Self:
        """As the running run.sh has set it up."""
        if not (path := work / "exp" / "experiment.json").is_file():
            raise UserError(f"{work} holds no experiment. Start one with run.sh.")
        return cls(work.absolute(), Options(**read_json(path)), load_config(work / "exp" / "config.yaml"))

    @classmethod
    def begin(cls, work: Path, given: Options) -> Self:
        """Merge `given` into the remembered options, check them, and only then remember them."""
        path = work / "exp" / "experiment.json"
        options = Options(**read_json(path)).updated(given) if path.is_file() else given
        if not options.train_data and not options.test_data:
            found = {f"{part}_data": d for part in ("train", "test") if (d := work / "data" / part).is_dir()}
            options = dataclasses.replace(options, **{name: str(d) for name, d in found.items()})  # type: ignore[arg-type]
        if bool(options.train_data) != bool(options.test_data):
            raise UserError(
                "training and test data go together: give --train-data and --test-data (or data/train and data/test)."
            )
        if not options.train_data and (options.trials or options.valid_data or options.prepared_feats):
            raise UserError("--trials, --valid-data and --prepared-feats need --train-data and --test-data.")
        if options.train_data and (given.train_data or given.test_data or not options.path_root):
            options = dataclasses.replace(options, path_root=given.path_root or str(Path.cwd()))
        default = find_conf("cpu.yaml" if options.train_data else "demo.yaml")
        prepared = [{"features": {"prepared": True}}] if options.prepared_feats else []
        config = load_config(Path(options.config or default), [*options.overrides, *prepared])
        features = config.features
        features.options(), features.vad_options()  # A bad .conf is refused before anything runs.
        experiment = cls(work, options, config)
        experiment._check_inputs_are_elsewhere()
        data = f"{options.train_data} and {options.test_data}" if options.train_data else "the synthetic demo"
        log.info(
            "%s in %s: %s on %s", "Continuing" if path.is_file() else "Starting", work, options.config or default, data
        )
        if options.overrides:
            log.info("with these settings changed: %s", ", ".join(map(_as_assignment, options.overrides)))
        conf_files = {"conf": features.conf or find_conf(f"{features.kind}.conf").absolute()}
        conf_files["vad_conf"] = features.vad_conf or find_conf("vad.conf").absolute()
        config.model_copy(update={"features": features.model_copy(update=conf_files)}).write(
            work / "exp" / "config.yaml"
        )
        write_json(path, dataclasses.asdict(options))
        return experiment

    def _check_inputs_are_elsewhere(self) -> None:
        options = self.options
        rewritten = [(self.exp / "data").resolve(), (self.work / "mfcc").resolve()]
        for name in filter(None, (options.train_data, options.test_data, options.valid_data, options.trials)):
            path = Path(name).resolve()
            if any(map(path.is_relative_to, rewritten)) or self.exp.resolve().is_relative_to(path):
                raise UserError(f"{name} overlaps what the recipe writes in {self.work}. Choose another --work-dir.")


def _as_assignment(override: Any) -> str:
    keys = []
    while isinstance(override, dict) and len(override) == 1:
        [(key, override)] = override.items()
        keys.append(key)
    return f"{'.'.join(keys)}={override}"
