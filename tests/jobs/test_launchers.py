import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import assert_same_tables, data_dir, speech_like, table, wav, write

# Kaldi's convention: launcher [options] JOB=FIRST:LAST log command. A shell evaluates the last two.
LAUNCHER = """#!/usr/bin/env bash
shift 2
range=${1#JOB=} log=$2
shift 2
for job in $(seq "${range%:*}" "${range#*:}"); do
  echo "$job" >>launched
  command=$*
  if [ -e "break$job" ]; then command="echo node lost"; fi
  bash -c "( ${command//JOB/$job} ) >${log//JOB/$job} 2>&1"
done
"""


@pytest.fixture
def expected(cli):
    files = {f"u{n}": wav(f"{n}.wav", speech_like(seed=n)) for n in range(5)}
    data_dir("d", wav_scp=files)
    cli("make-mfcc", data_dir("reference", wav_scp=files))
    return table("reference/feats.scp")


def test_a_launcher_runs_the_jobs_and_finished_ones_are_kept(cli, expected):
    write("queue.sh", LAUNCHER).chmod(0o755)
    write("break2", "")
    command = ["make-mfcc", "--nj", 3, "--cmd", "./queue.sh --mem 4G", "d"]
    cli.refuses(*command, saying=["1 of 3 jobs failed", "raw_mfcc_d.2.log", "node lost"])
    assert not Path("d/feats.scp").exists()
    Path("break2").unlink()
    cli(*command)
    assert Path("launched").read_text().split() == ["1", "2", "3", "2"]
    assert_same_tables(table("d/feats.scp"), expected, 0)


def test_a_launcher_never_sees_the_users_paths(cli, expected):
    write("queue.sh", LAUNCHER).chmod(0o755)
    odd = shutil.move("d", "it's (a) JOB $(touch ran) `touch ran`")
    cli("make-mfcc", "--nj", 2, "--cmd", "./queue.sh --mem 4G", odd)
    assert_same_tables(table(Path(odd, "feats.scp")), expected, 0)
    assert not Path("ran").exists() and len(list(Path(odd, "log").iterdir())) == 2 and not list(Path().glob(".pyspk*"))


def test_run_pl_need_not_be_installed(cli, expected):
    cli("make-mfcc", "--nj", 2, "--cmd", "run.pl --mem 4G", "d")
    assert_same_tables(table("d/feats.scp"), expected, 0)


@pytest.mark.parametrize("names", [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")])
def test_a_rank_left_in_the_environment_still_gives_the_result(cli, expected, monkeypatch, names):
    monkeypatch.setenv(names[0], "1")
    monkeypatch.setenv(names[1], "4")
    cli("make-mfcc", "d")
    assert_same_tables(table("d/feats.scp"), expected, 0)


def test_ranks_of_srun_share_the_work(expected):
    ranks = [{"SLURM_PROCID": str(rank), "SLURM_STEP_NUM_TASKS": "2"} for rank in (0, 1)]
    processes = [subprocess.Popen([sys.executable, "-m", "pyspk", "make-mfcc", "d"], env=os.environ | r) for r in ranks]
    assert [process.wait(100) for process in processes] == [0, 0] and len(list(Path("d/data").glob("*.ark"))) == 2
    assert_same_tables(table("d/feats.scp"), expected, 0)


def test_extraction_under_torchrun(experiment):
    model, data = experiment / "xvector", experiment / "data/valid"
    subprocess.run(
        [sys.executable, "-m", "pyspk", "extract", "--ngpu", "2", "--device", "cpu", model, data, "out"], check=True
    )
    assert_same_tables(table("out/xvector.scp"), table(model / "xvectors_valid/xvector.scp"), 1e-5)
