"""The entry point: finds the command, and turns a user error into one message and exit status 1."""

import ctypes
import logging
import sys

import click

import pyspk
from pyspk.cli import corpus, data, features, models, recipe, scoring, speakers, training
from pyspk.util.errors import UserError, nearest

_SECTIONS = {
    "Recipe": recipe,
    "Using a model": speakers,
    "Scoring": scoring,
    "Models": models,
    "Features": features,
    "Training": training,
    "Data directories": data,
    "Corpora": corpus,
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _Commands(click.Group):
    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        for title, module in _SECTIONS.items():
            listed = [(name, c.get_short_help_str(70)) for name, c in module.group.commands.items() if not c.hidden]
            with formatter.section(title):
                formatter.write_dl(listed)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in self.commands:
            raise UserError(f"unknown command '{name}'. {nearest(name, self.commands)}")
        return self.commands[name]


@click.group(
    cls=_Commands,
    commands={name: command for module in _SECTIONS.values() for name, command in module.group.commands.items()},
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(pyspk.__version__, prog_name="pyspk")
def cli() -> None:
    """Kaldi-compatible speaker embeddings."""


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def keep_freed_memory() -> None:
    """By default glibc hands each large temporary array back to the kernel, then faults its pages in again."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 27)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 29)


def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    handler, logger = logging.StreamHandler(), logging.getLogger("pyspk")
    handler.setFormatter(_Formatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        return cli.main(arguments, "pyspk", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 1
    except click.NoSuchOption as error:
        known = [name for p in error.ctx.command.get_params(error.ctx) for name in p.opts] if error.ctx else []
        message = f"unknown option '{error.option_name}'. {nearest(error.option_name, filter(_is_option, known))}"
    except click.ClickException as error:
        message = f"{error.format_message()} See --help."
    except click.Abort:
        click.echo("Interrupted. The same command continues from here.", err=True)
        return 130
    except UserError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    finally:
        logger.removeHandler(handler)
    click.echo(f"Error: {message}", err=True)
    return 1


def _is_option(name: str) -> bool:
    return name.startswith("--")


def main() -> None:
    keep_freed_memory()
    sys.exit(run(sys.argv[1:]))
