"""Data-directory tools, with the flags of Kaldi's scripts."""

from pathlib import Path
from typing import Any

import click

from pyspk.cli.common import (
    COUNT,
    DIRECTORY,
    FILE,
    PATH,
    Decorator,
    job_options,
    kaldi_option,
    list_source,
    path_root_option,
    stacked,
)
from pyspk.jobs.launchers import JobOptions

group = click.Group()
_data_argument = click.argument("data", type=DIRECTORY)
_table_argument = click.argument("table", default="-")
_frame_shift_option = click.option(
    "--frame-shift", type=click.FloatRange(0, min_open=True), default=0.01, help="Seconds from one frame to the next."
)
_length_options = stacked(job_options, kaldi_option("--read-entire-file"), path_root_option, _data_argument)


def _files_option(name: str, purpose: str) -> Decorator:
    return click.option(name, default="", metavar="'FILE...'", help=purpose)


@group.command("validate-data-dir")
@click.option("--no-feats", is_flag=True, help="Do not require feats.scp.")
@click.option("--no-wav", is_flag=True, help="Do not require wav.scp.")
@click.option("--no-spk-sort", is_flag=True, help="Let speakers sort in another order than their utterances.")
@kaldi_option("--no-text", is_flag=True)
@kaldi_option("--non-print", is_flag=True)
@path_root_option
@_data_argument
def validate_data_dir(no_feats: bool, no_wav: bool, no_spk_sort: bool, path_root: Path, data: Path) -> None:
    """Check DATA by Kaldi's rules."""
    from pyspk.data import validation

    required = [name for name, waived in (("feats.scp", no_feats), ("wav.scp", no_wav)) if not waived]
    checked = validation.validate_data_dir(data, required, path_root, speaker_order=not no_spk_sort)
    click.echo(
        f"{data} is valid: {len(checked['utt2spk'])} utterances of {len(set(checked['utt2spk'].values()))} speakers"
    )


@group.command("fix-data-dir")
@_files_option("--utt-extra-files", "Further files to fix, whose first column is the utterance.")
@_files_option("--spk-extra-files", "Further files to fix, whose first column is the speaker.")
@_data_argument
def fix_data_dir(utt_extra_files: str, spk_extra_files: str, data: Path) -> None:
    """Sort and filter the tables of DATA, keeping the old ones in .backup."""
    from pyspk.data import tools

    tools.fix_data_dir(data, utt_extra_files.split(), spk_extra_files.split())


@group.command("combine-data")
@_files_option("--extra-files", "Further files to join.")
@kaldi_option("--skip-fix")
@click.argument("target", type=PATH)
@click.argument("sources", type=DIRECTORY, nargs=-1, required=True)
def combine_data(extra_files: str, target: Path, sources: tuple[Path, ...]) -> None:
    """Join the data directories SOURCES into TARGET."""
    from pyspk.data import tools
    from pyspk.data.writing import write_data_dir

    parts = [tools.read_checked(source, extra_files.split()) for source in sources]
    write_data_dir(tools.combine(parts), target, sources)


@group.command("subset-data-dir")
@click.option("--first", "mode", flag_value="first", help="The first COUNT utterances.")
@click.option("--last", "mode", flag_value="last", help="The last COUNT.")
@click.option("--shortest", "mode", flag_value="shortest", help="The shortest COUNT, by utt2num_frames or utt2dur.")
@click.option("--per-spk", "mode", flag_value="per-spk", help="COUNT of each speaker.")
@click.option("--speakers", "mode", flag_value="speakers", help="Whole speakers, until there are COUNT utterances.")
@click.option("--spk-list", type=FILE, help="These speakers; then give no COUNT.")
@click.option("--utt-list", type=FILE, help="These utterances; then give no COUNT.")
@click.argument("source", type=DIRECTORY)
@click.argument("count", type=COUNT, nargs=-1, metavar="[COUNT]")
@click.argument("target", type=PATH)
def subset_data_dir(
    mode: str | None, spk_list: Path | None, utt_list: Path | None, source: Path, count: tuple[int, ...], target: Path
) -> None:
    """Copy part of a data directory; by default COUNT evenly spread utterances."""
    from pyspk.data import tools
    from pyspk.data.writing import write_data_dir

    if len(count) + bool(spk_list) + bool(utt_list) != 1 or (mode and not count):
        raise click.UsageError("Give one of COUNT, --spk-list and --utt-list.")
    data = tools.read_checked(source)
    if listing := spk_list or utt_list:
        listed = tools.listed_ids(listing)
        chosen = [key for key in data.utterances() if (data["utt2spk"][key] if spk_list else key) in listed]
    else:
        chosen = tools.choose_utterances(data, count[0], mode or "even")
    write_data_dir(data.subset(chosen), target, [source])


@group.command("copy-data-dir")
@click.option("--utt-prefix", default="", help="Put this before each utterance id.")
@click.option("--utt-suffix", default="", help="Put this after it.")
@click.option("--spk-prefix", default="", help="Put this before each speaker id.")
@click.option("--spk-suffix", default="", help="Put this after it.")
@click.option("--speaker-first", type=bool, default=False, help="Put 'SPEAKER-' before each utterance id.")
@kaldi_option("--validate-opts")
@click.argument("source", type=DIRECTORY)
@click.argument("target", type=PATH)
def copy_data_dir(
    utt_prefix: str, utt_suffix: str, spk_prefix: str, spk_suffix: str, speaker_first: bool, source: Path, target: Path
) -> None:
    """Copy a data directory, optionally renaming its ids."""
    from pyspk.data import tools
    from pyspk.data.writing import write_data_dir

    data = tools.renamed(tools.read_checked(source), (utt_prefix, utt_suffix), (spk_prefix, spk_suffix), speaker_first)
    write_data_dir(data, target, [source])


@group.command("split-data")
@click.option("--per-utt", is_flag=True, help="Let a speaker span parts.")
@_data_argument
@click.argument("count", type=COUNT)
def split_data(per_utt: bool, data: Path, count: int) -> None:
    """Split DATA into DATA/splitCOUNT/1 and so on."""
    from pyspk.data import tools

    tools.split_data_dir(data, count, per_utt)


def _add_lengths(data: Path, table: str, path_root: Path, nj: int, cmd: str | None, **frames: float) -> None:
    from pyspk.data.datadir import AUDIO_TABLES
    from pyspk.data.opening import open_tables
    from pyspk.steps.lengths import add_lengths

    tables = open_tables(data, ["wav.scp"] if table == "reco2dur" else [*AUDIO_TABLES, "feats.scp"], path_root)
    add_lengths(tables, table, JobOptions(nj, cmd, data / "log"), **frames)


@group.command("get-utt2dur")
@_frame_shift_option
@_length_options
def get_utt2dur(**options: Any) -> None:
    """Add utt2dur, each utterance's seconds, to DATA."""
    _add_lengths(table="utt2dur", **options)


@group.command("get-reco2dur")
@_length_options
def get_reco2dur(**options: Any) -> None:
    """Add reco2dur, each recording's seconds, to DATA."""
    _add_lengths(table="reco2dur", **options)


@group.command("get-utt2num-frames")
@_frame_shift_option
@click.option("--frame-overlap", type=click.FloatRange(0), default=0.015, help="Seconds that two frames share.")
@_length_options
def get_utt2num_frames(**options: Any) -> None:
    """Add utt2num_frames to DATA, from its features or else its audio."""
    _add_lengths(table="utt2num_frames", **options)


@group.command("utt2spk-to-spk2utt")
@_table_argument
def utt2spk_to_spk2utt(table: str) -> None:
    """Print the spk2utt of an utt2spk file."""
    from pyspk.data.datadir import invert_utt2spk
    from pyspk.kaldi.streams import as_file
    from pyspk.kaldi.text_tables import read_table

    with as_file(table) as path:
        for speaker, utterances in invert_utt2spk(read_table(path, (2,), drop_repeats=True)).items():
            print(speaker, *utterances)


@group.command("spk2utt-to-utt2spk")
@_table_argument
def spk2utt_to_utt2spk(table: str) -> None:
    """Print the utt2spk of a spk2utt file."""
    from pyspk.data.datadir import read_spk2utt
    from pyspk.kaldi.streams import as_file

    with as_file(table) as path:
        for utterance, speaker in read_spk2utt(path).items():
            print(utterance, speaker)


@group.command("filter-scp")
@click.option("--exclude", is_flag=True, help="Print the other lines.")
@click.option("-f", "field", type=COUNT, default=1, help="The column of TABLE that holds the id.")
@click.argument("id_list")
@_table_argument
def filter_scp(exclude: bool, field: int, id_list: str, table: str) -> None:
    """Print the lines of TABLE whose id is in the first column of ID_LIST. Either may be '-'."""
    from pyspk.data.tools import listed_ids
    from pyspk.kaldi.streams import as_file
    from pyspk.util.text import numbered_lines

    if id_list == table == "-":
        raise click.UsageError("Only one of ID_LIST and TABLE can be standard input.")
    with as_file(list_source(id_list)) as path:
        listed = listed_ids(path)
    with as_file(table) as path:
        for _, line in numbered_lines(path):
            if listed.isdisjoint(line.split(None, field)[field - 1 : field]) == exclude:
                print(line)
