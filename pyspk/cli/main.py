"""The entry point: finds the command, and turns a user error into one message and exit status 1."""

import ctypes
import gc
import os
import sys
from collections import Counter

import click

import pyspk
from pyspk.cli import (
    calibration,
    collection,
    corpus,
    data,
    diarization,
    enrolments,
    evaluation,
    features,
    models,
    recipe,
    scoring,
    speakers,
    stages,
    training,
)
from pyspk.cli.logs import logging_of
from pyspk.jobs.stopping import stop_children, stop_cleanly_on_sigterm
from pyspk.util.errors import UserError, nearest

_SECTIONS = {
    "Using a model": speakers,
    "Enrolments": enrolments,
    "Collections of voices": collection,
    "Calibration": calibration,
    "Diarization": diarization,
    "Scoring": scoring,
    "Evaluation": evaluation,
    "Models": models,
    "Recipe": recipe,
    "Steps of run.sh": stages,
    "Features": features,
    "Training": training,
    "Data directories": data,
    "Corpora": corpus,
}
_INTERRUPTED = 130
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _Commands(click.Group):
    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        for title, module in _SECTIONS.items():
            listed = [(name, c.get_short_help_str(120)) for name, c in module.group.commands.items() if not c.hidden]
            with formatter.section(title):
                formatter.write_dl(listed)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in self.commands:
            raise UserError(f"unknown command '{name}'. {nearest(name, self.commands)}")
        return self.commands[name]

    def resolve_command(
        self, context: click.Context, arguments: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(context, arguments)
        if command is not None:
            _refuse_repeated_options(command, rest)
        return name, command, rest


def _refuse_repeated_options(command: click.Command, arguments: list[str]) -> None:
    """click would keep the last value without a word."""
    _, _, seen = command.make_parser(click.Context(command, resilient_parsing=True)).parse_args(list(arguments))
    for option, count in Counter(seen).items():
        if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            raise UserError(f"{option.opts[0]} is given {count} times, but takes one value.")


@click.group(
    cls=_Commands,
    commands={name: command for module in _SECTIONS.values() for name, command in module.group.commands.items()},
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(pyspk.__version__, prog_name="pyspk")
def cli() -> None:
    """Kaldi-compatible speaker embeddings."""


def keep_freed_memory() -> None:
    """By default glibc hands each large temporary array back to the kernel, then faults its pages in again."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 27)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 29)


def _call(arguments: list[str]) -> int:
    """Every way in which the user can be at fault ends as a UserError."""
    try:
        return cli.main(arguments, "pyspk", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 1
    except click.NoSuchOption as error:
        parameters = error.ctx.command.get_params(error.ctx) if error.ctx else []
        known = [name for parameter in parameters for name in parameter.opts if name.startswith("--")]
        raise UserError(f"unknown option '{error.option_name}'. {nearest(error.option_name, known)}") from None
    except click.ClickException as error:
        raise UserError(f"{error.format_message()} See --help.") from None
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None


def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    command = cli.commands.get(arguments[0]) if arguments else None
    with logging_of(arguments, is_step=command is not None and not command.hidden) as log:
        try:
            return _call(arguments)
        except click.Abort:
            log.info("Interrupted. The same command continues from here.")
            return _INTERRUPTED
        except UserError as error:
            log.error("%s", error)
            return 1


def main() -> None:
    # Most of NumPy's work here is small. OpenBLAS's threads gain nothing on it, and on shared cores they spin for
    # each other, which makes it many times slower. What gains from threads starts its own.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    keep_freed_memory()
    stop_cleanly_on_sigterm()
    status = _INTERRUPTED
    try:
        status = run(sys.argv[1:])
    finally:
        if status == _INTERRUPTED:
            stop_children()
    gc.freeze()  # The last collection would be a tenth of a short command.
    sys.exit(status)
