"""The examples of the README and the manual. Those that tests cannot run are still checked for their names."""

import importlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import soundfile

from pyspk.cli.main import cli as commands
from pyspk.cli.main import run
from pyspk.training.recipe_config import load_config
from tests.helpers import ROOT, TINY, write

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("egs/*/README.md"))]
}
# By words in them: the examples that are not run here, and why.
NOT_RUN = {
    r"\[--|^crops=": "a synopsis or a fragment",
    r"libri7/|words/|exp/data/train work|benchmarks[./]|/data/|whisper\.yaml": "it needs a corpus or a download",
    r"pip install|tests/run\.sh|--work-dir mine +# --init|mine/exp/final\"": "test_packaging.py has it",
    r"for set in dev eval": "steps/test_test_model.py has it",
    r"^enroll=": "steps/test_kaldi_recipe_lines.py has it",
    r"examples/own_method": "training/test_own_methods.py has it",
    r"mine\.onnx": "convert/test_onnx_import.py has these options",
}
# What a page's examples take for granted, beyond the files of `home`.
GIVEN = {
    "README.md": "rm -r model",
    "docs/collections.md": "rm -r exp",
    "docs/commands.md": "rm -r exp/final; cp -r MODEL exp/final",
    "docs/configuration.md": "for n in 3000 4000 5000; do cp -r exp/final exp/xvector/checkpoints/step-$n; done",
    "docs/diarization.md": "mkdir -p data/calls; echo 'call meeting.wav' >data/calls/wav.scp;"
    " echo 'call call' >data/calls/utt2spk; echo 'call 3' >data/calls/reco2num_spk",
    "docs/distillation.md": "rm -r exp my_audio; mkdir data; cp -r staff my_audio; cp -r recordings data/train;"
    " cp -r MODEL teacher",
    "docs/enrolments.md": "pyspk extract MODEL visitors x;"
    " cut -d' ' -f1 x/xvector.scp | sed -E 's/([^-]*).*/& \\1/' >utt2spk",
    "docs/kaldi.md": "rm -r model DATA; cp -r exp/data/test DATA;"
    " pyspk export --format kaldi exp/xvector exp/xvector_nnet_1a",
    "docs/performance.md": "",
    "docs/pretrained.md": "rm -r model",
    "docs/decisions.md": "",
}
SMALLER = {
    "--dim=256": "--dim=10",
    "--lda-dim 256": "--lda-dim 10",
    "pyspk distil ": "pyspk distil --set train.steps=5 --set 'augment={speeds: [], copies: 0}' ",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def examples(page):
    """Shell commands, in the page's order. Its Python blocks follow on from each other, and come last."""
    shell, python = (
        [block for block in blocks(page, language) if not re.search("|".join(NOT_RUN), block)]
        for language in ("sh", "python")
    )
    return [*shell, *([shlex.join([sys.executable, "-c", "\n".join(python)])] if python else [])]


def known_options(words):
    """None for a program that is not pyspk's."""
    if words[:2] == ["python", "-m"] or words[0] == "benchmarks/run.sh":
        command = importlib.import_module(words[2] if words[0] == "python" else "benchmarks.main").main
    elif words[0] == "pyspk" and len(words) > 1:
        command = commands.commands[words[1]] if words[1] != "--help" else commands
    elif words[0].endswith("run.sh") and words[0] != "tests/run.sh":
        script = (ROOT / words[0]).read_text() + (ROOT / "run.sh").read_text()
        return {"--help", *(f"--{name.replace('_', '-')}" for name in re.findall(r"^ *(\w+)=", script, re.MULTILINE))}
    else:
        assert not re.match(r"(steps|utils|local)/.*\.sh$", words[0]) or (ROOT / words[0]).is_file()
        return None
    return {"--help", *(name for option in command.params for name in (*option.opts, *option.secondary_opts))}


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_options_and_links_exist(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines() + re.findall(r"`([^`\n]+)`", PAGES[page])
    for command in (part for line in lines for part in re.split(r" && | \| ", line.partition(" #")[0])):
        words = re.sub(r"^\s*(\w+=\S+ )*", "", command).split()
        if words and (known := known_options(words)) is not None:
            assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", command)) <= known, command
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")])
def test_the_configs_are_valid(page):
    for block in blocks(page, "yaml"):
        assert load_config(write("config.yaml", block), []).finetune


def test_every_page_with_examples_is_run():
    assert {page for page in PAGES if examples(page)} == {*GIVEN, "docs/python.md"}  # api/test_api.py has that one.


@pytest.fixture(scope="session")
def home(built_once, libri7, campplus, talks):
    """A recipe's directory with real speech under the manual's names, and a calibrated CAM++."""

    def build(root):
        assert run(["init", str(root)]) == 0
        write(root / "conf/cpu.yaml", TINY.read_text())
        speakers = [sorted(folder.rglob("*.ogg")) for folder in sorted((libri7 / "dev").iterdir())]
        speakers = [[path for path in own if 3 < soundfile.info(path).duration < 7][:4] for own in speakers]
        speakers = [own for own in speakers if len(own) == 4]
        for folder, chosen in {
            "recordings": speakers[2:16],
            "staff": speakers[16:18],
            "visitors": speakers[18:20],
        }.items():
            for path in (path for own in chosen for path in own):
                write(root / folder / path.name.partition("-")[0] / path.name, path.read_bytes())
        for names, path in zip(
            ["a ann1 alice1", "b ann2 alice2", "call someone", "another"],
            [*speakers[0][:3], speakers[1][0]],
            strict=True,
        ):
            for name in names.split():
                soundfile.write(root / f"{name}.wav", *soundfile.read(path))
        for name in ("meeting.wav", "meeting.mp4", "monday.wav", "tuesday.wav"):
            shutil.copyfile(talks / "audio/call01.wav", root / name)
        turns = [line for line in (talks / "reference.rttm").read_text().splitlines(True) if "call01" in line]
        write(root / "reference.rttm", "".join(turns).replace("call01", "meeting"))
        for name in ("whisper.json", "monday.json"):
            write(root / name, '{"segments": [{"start": 1, "end": 3, "text": "Good morning."}]}')
        for name in ("my-recordings", "my_recordings", "my_audio", "my_speakers", "DATA"):
            shutil.copytree(root / "recordings", root / name)
        shutil.copytree(campplus, root / "MODEL")
        assert run(["calibrate", str(root / "MODEL"), str(root / "recordings")]) == 0
        shutil.copytree(root / "MODEL", root / "model")

    return built_once("manual", build)


@pytest.mark.slow
@pytest.mark.parametrize("page", GIVEN)
def test_the_examples_run(page, home, experiment, campplus, kaldi):
    shutil.copytree(home, Path(), dirs_exist_ok=True)
    shutil.copytree(experiment, "exp")
    script = "\n".join([". ./path.sh", GIVEN[page], *examples(page)])
    for written, stand_in in (SMALLER | {"hf://Wespeaker/wespeaker-voxceleb-resnet34-LM": str(campplus)}).items():
        script = script.replace(written, stand_in)
    printed = kaldi(f"export PYSPK_PYTHON={shlex.quote(sys.executable)}\n{script}")
    assert ("pyspk verify" in script) == ("same speaker" in printed), printed
