"""The options of a recipe script, and how the work directory remembers them."""

import json
import shutil
from pathlib import Path

import pytest

from pyspk.training.recipe_config import load_config
from pyspk.util.files import locked
from tests.helpers import ROOT, TINY, run_script, write


def options_only(script="run.sh", edit=lambda text: text, name="options.sh"):
    """A copy of a recipe that prints some of its variables instead of running its stages."""
    text = (ROOT / "run.sh").read_text().partition("\nsteps=")[0]
    text = text.replace('$(dirname -- "${BASH_SOURCE[0]}")', str(ROOT))
    write(name, edit(text) + '\necho "train=$train_data test=${test_data[*]} trials=${trials[*]} ngpu=$ngpu."\n')
    if script != "run.sh":
        text = (ROOT / script).read_text().replace("$HERE/../../run.sh", f"./{name}")
        write(name := "corpus.sh", text.replace('$(dirname -- "$0")', str((ROOT / script).parent)))
    Path(name).chmod(0o755)
    return lambda *arguments, **more: run_script(name, "--work-dir", ".", *arguments, root=Path.cwd(), **more)


def config():
    return load_config(Path("exp/config.yaml"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--stagee", "3"], "'--stage'"),
        (["--stage", "three"], "whole number"),
        (["--set", "train.epoch=3"], "train: unknown key 'epoch'. Did you mean 'epochs'?"),
        (["--set", "train.loss.name=aam"], "unknown loss"),
        (["--test-data", ROOT / "conf"], "needs --train-data"),
        (["--train-data", "nowhere"], "does not exist"),
        (["--train-data", "."], "another --work-dir"),
        (["--config", "missing.yaml"], "missing.yaml"),
        (["--config", "a.yaml", "--config", "b.yaml"], "given twice"),
        (["--cmd", "no-such-queue.pl"], "not on PATH"),
        (["stray"], "not an option"),
    ],
)
def test_bad_options_are_refused_and_not_remembered(arguments, words):
    assert words in run_script("run.sh", *arguments, status=1) and not Path("exp/experiment.json").exists()


def test_a_command_refuses_an_option_given_twice(cli):
    cli.refuses("get-egs", "--config", TINY, "--config", TINY, ".", "egs", saying="--config is given 2 times")


def test_help_lists_every_option():
    shown = run_script("run.sh", "--help")
    assert all(f"  --{name} " in shown for name in ("stage", "force", "set", "train-data", "egs-dir", "ngpu"))


def test_a_corpus_recipe_has_its_own_options_and_those_of_the_main_recipe():
    shown = run_script("egs/librispeech/run.sh", "--help")
    assert all(shown.count(f"  --{name} ") == 1 for name in ("corpus", "config", "stage", "ngpu"))
    assert "960 hours" in shown and "beside this script" in shown and "--download" not in shown


def test_a_second_run_is_refused():
    with locked(Path("exp/.lock")):
        assert "another run" in run_script("run.sh", status=1)


def test_options_are_remembered_until_what_they_qualify_changes():
    run, here = options_only(), Path.cwd()
    for name in "abc":
        write(f"{name}/list", "")
    run("--train-data=a", "--test-data=b", "--trials=b/list", "--ngpu=2", "--config", TINY, "--set=train.steps=7")
    assert f"train={here}/a test={here}/b trials={here}/b/list ngpu=2." in run("--stage", 3)
    assert config().train.steps == 7
    assert f"test={here}/c {here}/b trials= ngpu=2." in run("--test-data=c", "--test-data=b", "--config=demo.yaml")
    assert config().train.steps == 700


def test_a_corpus_recipe_remembers_its_config():
    run = options_only("egs/voxceleb/run.sh")
    run("--config", ROOT / "egs/voxceleb/conf/ecapa.yaml", "--set", "train.steps=7")
    run()
    assert (config().train.network.encoder, config().train.steps) == ("ecapa", 7)


def test_an_edited_default_beats_what_is_remembered():
    options_only()("--config", TINY)
    run = options_only(edit=lambda text: text.replace("\nconfig= ", "\nconfig=xvector.yaml "))
    run()
    assert config().train.network.encoder == "xvector"
    options_only(edit=lambda text: text.replace("\nset=() ", "\nset=(train.steps=5) "))("--set", "train.seed=3")
    assert (config().train.network.encoder, config().train.steps, config().train.seed) == ("xvector-small", 5, 3)


def test_an_edited_config_in_force_is_kept():
    run = options_only()
    run()
    write("exp/config.yaml", "# mine")
    run()
    assert Path("exp/old-1/config.yaml").read_text() == "# mine"


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_stored_options_continue(version):
    Path("exp").mkdir()
    shutil.copy(ROOT / "tests/formats" / version / "experiment.json", "exp")
    assert "train=/corpus/train test=/corpus/dev trials=/corpus/dev.trials" in options_only()()
    assert config().train.steps == 7 and config().features.prepared
    write("exp/experiment.json", json.dumps({"format_version": 99}))
    assert "Upgrade pyspk" in options_only()(status=1)
