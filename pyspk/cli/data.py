"""Data-directory tools, with the flags of Kaldi's scripts."""

from pathlib import Path

import click

from pyspk.cli.common import COUNT, DIRECTORY, FILE, PATH, path_root_option

group = click.Group()
_data_argument = click.argument("data", type=DIRECTORY)
_table_argument = click.argument("table", default="-")


@group.command("validate-data-dir")
@click.option("--no-feats", is_flag=True, help="Do not require feats.scp.")
@click.option("--no-wav", is_flag=True, help="Do not require wav.scp.")
@click.option("--no-text", is_flag=True, help="Accepted for Kaldi's sake: text is never required.")
@path_root_option
@_data_argument
def validate_data_dir(no_feats: bool, no_wav: bool, no_text: bool, path_root: Path, data: Path) -> None:
    """Check DATA by Kaldi's rules."""
    from pyspk.data import validation

    required = [name for name, waived in (("feats.scp", no_feats), ("wav.scp", no_wav)) if not waived]
    checked = validation.validate_data_dir(data, required, path_root)
    click.echo(
        f"{data} is valid: {len(checked['utt2spk'])} utterances of {len(set(checked['utt2spk'].values()))} speakers"
    )


@group.command("fix-data-dir")
@_data_argument
def fix_data_dir(data: Path) -> None:
    """Sort and filter the tables of DATA, keeping the old ones in .backup."""
    from pyspk.data import tools

    tools.fix_data_dir(data)


@group.command("combine-data")
@click.argument("target", type=PATH)
@click.argument("sources", type=DIRECTORY, nargs=-1, required=True)
def combine_data(target: Path, sources: tuple[Path, ...]) -> None:
    """Join data directories."""
    from pyspk.data import tools
    from pyspk.data.writing import write_data_dir

    write_data_dir(tools.combine([tools.read_checked(source) for source in sources]), target, sources)


@group.command("subset-data-dir")
@click.option("--first", "mode", flag_value="first", help="The first COUNT utterances.")
@click.option("--last", "mode", flag_value="last")
@click.option("--shortest", "mode", flag_value="shortest")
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
@click.option("--utt-prefix", default="")
@click.option("--utt-suffix", default="")
@click.option("--spk-prefix", default="")
@click.option("--spk-suffix", default="")
@click.option("--speaker-first", type=bool, default=False, help="Put 'SPEAKER-' before each utterance id.")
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


@group.command("get-utt2dur")
@path_root_option
@_data_argument
def get_utt2dur(path_root: Path, data: Path) -> None:
    """Add utt2dur, in seconds, to DATA."""
    from pyspk.data.datadir import AUDIO_TABLES
    from pyspk.data.opening import open_tables
    from pyspk.data.utterances import durations
    from pyspk.jobs.outputs import Outputs
    from pyspk.kaldi.text_tables import write_table

    seconds = durations(open_tables(data, AUDIO_TABLES, path_root))
    with Outputs(data, "utt2dur", aside="backup").writing() as folder:
        write_table(folder / "utt2dur", seconds)


@group.command("utt2spk-to-spk2utt")
@_table_argument
def utt2spk_to_spk2utt(table: str) -> None:
    """Print the spk2utt of an utt2spk file."""
    from pyspk.data.datadir import invert_utt2spk
    from pyspk.kaldi.streams import as_file
    from pyspk.kaldi.text_tables import read_table

    with as_file(table) as path:
        for speaker, utterances in invert_utt2spk(read_table(path, (2,))).items():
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
@click.argument("id_list", type=PATH)
@_table_argument
def filter_scp(exclude: bool, field: int, id_list: Path, table: str) -> None:
    """Print the lines of TABLE whose id is in the first column of ID_LIST."""
    from pyspk.data.tools import listed_ids
    from pyspk.kaldi.streams import as_file
    from pyspk.util.text import numbered_lines

    listed = listed_ids(id_list)
    with as_file(table) as path:
        for _, line in numbered_lines(path):
            if listed.isdisjoint(line.split()[field - 1 : field]) == exclude:
                print(line)
