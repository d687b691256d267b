"""Commands that make and copy features."""

from pathlib import Path

import click

from pyspk.cli.common import (
    DIRECTORY,
    FILE,
    PATH,
    Decorator,
    config_options,
    job_options,
    path_root_option,
    read_config,
    stacked,
)
from pyspk.jobs.launchers import JobOptions

group = click.Group()
_folders = stacked(
    click.argument("data", type=DIRECTORY),
    click.argument("log_dir", type=PATH, required=False),
    click.argument("ark_dir", type=PATH, required=False),
)


def _feature_options(kind: str) -> Decorator:
    return stacked(
        click.option(f"--{kind}-config", "conf", type=FILE, help=f"[default: conf/{kind}.conf]"),
        click.option("--vad-config", type=FILE, help="Also write vad.scp, from each frame's energy."),
        click.option("--compress", type=bool, default=True, help="Store a byte a value, as Kaldi does."),
        click.option("--write-utt2num-frames", type=bool, default=True, help="Also write each utterance's frames."),
        click.option("--write-utt2dur", type=bool, default=True, help="Also write each utterance's seconds."),
        click.option(
            "--channel", type=click.IntRange(min=0), default=0, help="The channel to take from audio with several."
        ),
        job_options,
        path_root_option,
        _folders,
    )


def _add_feature_command(kind: str) -> None:
    @group.command(f"make-{kind}", help=f"Add feats.scp with {kind} features to the data directory DATA.")
    @_feature_options(kind)
    def make(
        conf: Path | None,
        vad_config: Path | None,
        compress: bool,
        write_utt2num_frames: bool,
        write_utt2dur: bool,
        channel: int,
        nj: int,
        cmd: str | None,
        path_root: Path,
        data: Path,
        log_dir: Path | None,
        ark_dir: Path | None,
    ) -> None:
        from pyspk.config.files import find_conf
        from pyspk.data.datadir import AUDIO_TABLES
        from pyspk.data.opening import open_tables
        from pyspk.features.frontend import Frontend
        from pyspk.features.options import read_feature_conf, read_vad_conf
        from pyspk.steps.make_features import make_raw_features

        options = read_feature_conf(kind, conf or find_conf(f"{kind}.conf"))
        frontend = Frontend(options, read_vad_conf(vad_config) if vad_config else None, 0, channel)
        audio = open_tables(data, (*AUDIO_TABLES, "utt2spk"), path_root)
        jobs = JobOptions(nj, cmd, log_dir or data / "log")
        wanted = {"utt2num_frames": write_utt2num_frames, "utt2dur": write_utt2dur}
        unwanted = [name for name in wanted if not wanted[name]]
        make_raw_features(audio, frontend, ark_dir or data / "data", jobs, compress, unwanted)


_add_feature_command("mfcc")
_add_feature_command("fbank")


@group.command("compute-vad")
@click.option("--vad-config", type=FILE, help="[default: conf/vad.conf]")
@job_options
@path_root_option
@_folders
def compute_vad(
    vad_config: Path | None,
    nj: int,
    cmd: str | None,
    path_root: Path,
    data: Path,
    log_dir: Path | None,
    ark_dir: Path | None,
) -> None:
    """Add vad.scp to DATA, from the energy in its feats.scp."""
    from pyspk.config.files import find_conf
    from pyspk.data.opening import open_tables
    from pyspk.features.options import read_vad_conf
    from pyspk.steps.make_features import compute_vad

    vad = read_vad_conf(vad_config or find_conf("vad.conf"))
    feats = open_tables(data, ["feats.scp"], path_root)
    compute_vad(feats, vad, ark_dir or data / "data", JobOptions(nj, cmd, log_dir or data / "log"))


@group.command()
@config_options
@job_options
@path_root_option
@click.argument("data", type=DIRECTORY)
@click.argument("out", type=PATH)
def augment(
    config: str | None, overrides: tuple[str, ...], nj: int, cmd: str | None, path_root: Path, data: Path, out: Path
) -> None:
    """Write a data directory with the augmented audio that the config describes."""
    from pyspk.data.opening import open_data
    from pyspk.steps.augment import augment_audio

    settings = read_config(config, overrides)
    source = open_data(data, path_root, settings.data.name_pattern)
    augment_audio(settings, source, out, JobOptions(nj, cmd, out / "log"))


@group.command("copy-table")
@click.option("--compress", type=bool, default=False, help="Store matrices with a byte a value.")
@click.argument("rspecifier")
@click.argument("wspecifier")
def copy_table(compress: bool, rspecifier: str, wspecifier: str) -> None:
    """Copy matrices or vectors, like copy-feats and copy-vector."""
    from pyspk.jobs.outputs import check_outputs
    from pyspk.kaldi.tables import files_read, files_written, read_arrays, write_arrays

    check_outputs(files_written(wspecifier), files_read(rspecifier))
    write_arrays(wspecifier, ((key, array.astype("float32")) for key, array in read_arrays(rspecifier)), compress)
