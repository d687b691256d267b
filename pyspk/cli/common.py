"""Argument types and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from pyspk.training.recipe_config import Config

Decorator = Callable[[Callable[..., Any]], Any]
PATH = click.Path(path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)
PROBABILITY = click.FloatRange(0, 1, min_open=True, max_open=True)


class _Model(click.ParamType):
    """A model directory, or any source that import-model takes, which is imported into the cache."""

    name = "model"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        from pyspk.convert.kaldi_layouts import NETWORK_FILE
        from pyspk.convert.sources import resolve_model

        # `extract` takes a Kaldi directory as it is, and the other commands point to import-kaldi.
        return Path(value) if Path(value, NETWORK_FILE).is_file() else resolve_model(str(value))


class _ModelToChange(click.ParamType):
    """The cache is shared and may be deleted at any time, so nothing in it is changed."""

    name = "directory"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if not Path(value).is_dir():
            self.fail(
                f"there is no directory '{value}'. This command changes its model, so a published one needs a "
                "directory first: pyspk import-model SOURCE MODEL."
            )
        return Path(value)


MODEL, MODEL_TO_CHANGE = _Model(), _ModelToChange()


def stacked(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def kaldi_option(name: str, is_flag: bool = False) -> Decorator:
    """An option that Kaldi's script of the same name takes, and that pyspk has no need of."""
    return click.option(name, is_flag=is_flag, expose_value=False, help="Kaldi's option; it has no effect here.")


path_root_option = click.option(
    "--path-root", type=DIRECTORY, default=".", help="Where the relative paths in .scp files start."
)
num_utts_option = click.option("--num-utts", help="num_utts.ark, if ENROLL holds speakers' means.")
label_column_option = click.option(
    "--label-column",
    type=click.Choice(["first", "last"]),
    help="Where the trials' labels are, if ids look like labels.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
ngpu_option = click.option("--ngpu", type=COUNT, help="Run this many processes under torchrun, a GPU each.")
set_option = click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a config value.")
config_options = stacked(click.option("--config", help="A YAML config.  [default: conf/xvector.yaml]"), set_option)
launcher_option = click.option("--cmd", help="A Kaldi launcher for the jobs, such as 'queue.pl --mem 4G'.")
job_options = stacked(click.option("--nj", type=COUNT, default=1, help="Number of parallel jobs."), launcher_option)
feature_conf_options = stacked(
    click.option("--mfcc-config", type=FILE, help="The Kaldi .conf file of the MFCCs that the model takes."),
    click.option("--fbank-config", type=FILE, help="Or that of its fbanks."),
    click.option("--vad-config", type=FILE, help="That of its energy VAD."),
)


def list_source(name: str) -> str | Path:
    """Lists may come from `-` or a command, as in Kaldi."""
    return name if name == "-" or name.endswith("|") else Path(name)


def read_config(config: str | None, overrides: tuple[str, ...]) -> "Config":
    from pyspk.config.files import find_conf
    from pyspk.config.loading import parse_override
    from pyspk.training.recipe_config import load_config

    path = find_conf(config, Path()) if config else find_conf("xvector.yaml")
    return load_config(path, [parse_override(assignment) for assignment in overrides])
