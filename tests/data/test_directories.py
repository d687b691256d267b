from pathlib import Path

import pytest

from pyspk.data.datadir import DataDir
from pyspk.data.opening import open_data
from tests.helpers import data_dir, run_script, speech_like, table, wav, write

IDS = ["a-1", "a-2", "a-3", "b-1", "b-2", "c-1"]
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "spaces": lambda text: " " + text.replace(" ", "   ").replace("\n", " \n "),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no final newline": str.rstrip,
    "unsorted": lambda text: "".join(reversed(text.splitlines(keepends=True))),
}


@pytest.fixture
def data(cli):
    files = {key: wav(f"audio/{key}.wav", speech_like(0.7 - n / 10)) for n, key in enumerate(IDS)}
    cli(
        "fix-data-dir",
        data_dir("data", wav_scp=files, utt2spk={key: key[0] for key in IDS}, spk2gender="a m\nb f\nc f\n"),
    )
    return Path("data")


def ids(path):
    return DataDir.read(Path(path)).utterances()


def assert_valid_for_kaldi(kaldi, path):
    """Kaldi's own checks, which are made with sort, cut and cmp."""
    kaldi(f"""cd {path}
        for f in utt2spk spk2utt wav.scp; do cut -d' ' -f1 $f | sort -cu; test -z "$(tail -c1 $f)"; done
        sort -k2 utt2spk | cmp - utt2spk
        awk '{{for (i = 2; i <= NF; i++) print $i, $1}}' spk2utt | cmp - utt2spk
        cut -d' ' -f1 wav.scp | cmp - <(cut -d' ' -f1 utt2spk)
        wav-to-duration scp,s,cs:wav.scp ark:/dev/null""")


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(cli, data, form):
    clean, expected = {name: (data / name).read_text() for name in ("wav.scp", "utt2spk")}, open_data(data).tables
    for name, text in clean.items():
        write(data / name, SAVED_AS[form](text))
    assert open_data(data).tables == expected
    cli.refuses("validate-data-dir", "--no-feats", data, saying=["Kaldi cannot", "fix_data_dir.sh"])
    cli("fix-data-dir", data)
    cli("validate-data-dir", "--no-feats", data)
    assert {name: (data / name).read_text() for name in clean} == clean


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a-1 a\na-2 caf\xe9\n", ["utt2spk:2", "UTF-8"]),
        ("a-1 a\n".encode("utf-16"), ["utt2spk:1", "UTF-8"]),
        (b"a-1 a\n\na-1 b\n", ["utt2spk:3", "duplicate key 'a-1'"]),
        (b"a-1 a\na-2 John Smith\n", ["utt2spk:2", "expected 2 columns, found 3"]),
        (b"a-1 a\n", ["5 ids are in wav.scp but not in utt2spk", "a-2"]),
    ],
)
def test_bad_tables_are_refused_with_the_place(cli, data, content, words):
    write(data / "utt2spk", content)
    cli.refuses("make-mfcc", data, saying=words)


@pytest.mark.parametrize("times", ["1,5 2", "2 1", "nan 2", "-1 2", "0 1 left"])
def test_bad_segments(cli, times):
    cli.refuses(
        "make-mfcc", data_dir("d", wav_scp={"r": wav("r.wav")}, segments=f"u r {times}"), saying=["segments", "'u r"]
    )


def test_awkward_names_are_only_names(cli):
    folder = Path("""my 'data' "$(touch ran)"; é""")
    for name in ("Zoë Q/a b;c.wav", "Zoë Q/$HOME.WAV", "李/s/1.flac", "李/.DS_Store.wav", "李/._1.wav"):
        wav(folder / name, format=name.rsplit(".")[-1].upper())
    for name in ("李/x|", "李/notes.txt", ".DS_Store"):
        write(folder / name, "touch ran")
    cli("prepare-folder", folder, folder / "data")
    cli("make-mfcc", "--nj", 2, folder / "data")
    assert list(table(folder / "data" / "feats.scp")) == ["Zoë_Q-$HOME", "Zoë_Q-a_b;c", "李-s-1"]
    assert not Path("ran").exists()


def test_folder_ids_and_name_patterns(cli):
    for name in ("19/198/19-198-0001.wav", "id1/video/00001.wav", "x/s1/x-1.wav", "x/s2/x-1.wav"):
        wav(f"tree/{name}")
    assert open_data(Path("tree")).utterances() == ["19-198-0001", "id1-video-00001", "x-s1-x-1.wav", "x-s2-x-1.wav"]
    wav("flat/take1-ann.wav")
    cli.refuses("prepare-folder", "flat", "d", saying="name_pattern")
    assert open_data(Path("flat"), name_pattern="{utterance}-{speaker}")["utt2spk"] == {"ann-take1-ann": "ann"}
    assert open_data(Path("flat"), name_pattern="{speaker}-{utterance}")["utt2spk"] == {"take1-ann": "take1"}


def test_speaker_order_runs_here_and_is_explained_for_kaldi(kaldi, cli):
    data_dir("d", wav_scp={"1_2": wav("a.wav"), "13_1": wav("b.wav")}, utt2spk={"1_2": 1, "13_1": 13})
    cli("fix-data-dir", "d")
    cli("make-mfcc", "d")
    cli.refuses("validate-data-dir", "d", saying=["13_1", "--speaker-first true"])
    cli("copy-data-dir", "--speaker-first", "true", "d", "renamed")
    cli("validate-data-dir", "renamed")
    assert_valid_for_kaldi(kaldi, "renamed")


@pytest.mark.parametrize("entry", ["audio/a.wav", "cat audio/a.wav |"])
def test_relative_paths(cli, monkeypatch, tmp_path, entry):
    wav("recipe/audio/a.wav")
    data_dir("recipe/data/train", wav_scp={"a": entry})
    hint = f"--path-root {tmp_path / 'recipe'}" if entry.endswith("wav") else "audio/a.wav"
    cli.refuses("make-mfcc", "recipe/data/train", saying=hint)
    cli("make-mfcc", "--path-root", "recipe", "recipe/data/train")
    monkeypatch.chdir("recipe")
    cli("make-fbank", "data/train")
    assert table("data/train/feats.scp")["a"].shape == (100, 64)


@pytest.mark.parametrize(
    ("entry", "program"),
    [
        ("sph2pipe-x -f wav -p -c 1 /a.sph |", "sph2pipe-x"),
        (
            'cat /a.wav | wav-reverberate-x --shift-output=true --impulse-response="cat /r.wav |" - - |',
            "wav-reverberate-x",
        ),
        ("cat --additive-signals='sox-x /n.wav -t wav - |' /a.wav |", "sox-x"),
    ],
)
def test_missing_programs_are_named(cli, entry, program):
    cli("fix-data-dir", data_dir("d", wav_scp={"a": entry}, utt2spk="a a\n"))
    cli.refuses("validate-data-dir", "--no-feats", "d", saying=f"'{program}'")


def test_fix_drops_what_a_table_lacks_and_keeps_every_backup(cli, data):
    original = (data / "wav.scp").read_text()
    write(data / "utt2spk", "b-1 b\na-1 a\na-1 a\nz-1 z\n")
    cli("fix-data-dir", data)
    write(data / "utt2spk", "b-1 b\na-1 a\n")
    cli("fix-data-dir", data)
    assert ids(data) == ["a-1", "b-1"] and (data / "spk2gender").read_text() == "a m\nb f\n"
    assert (data / ".backup.old-1" / "wav.scp").read_text() == original


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["data", 3], ["a-1", "a-3", "b-2"]),
        (["--first", "data", 2], IDS[:2]),
        (["--last", "data", 2], IDS[-2:]),
        (["--shortest", "data", 1], ["c-1"]),
        (["--per-spk", "data", 1], ["a-1", "b-1", "c-1"]),
        (["--speakers", "data", 6], IDS),
        (["--spk-list", "list", "data"], ["b-1", "b-2"]),
        (["--utt-list", "list", "data"], ["a-2"]),
    ],
)
def test_subset(cli, data, arguments, expected):
    write("list", "b\na-2 more\n")
    cli("get-utt2dur", data)
    cli("subset-data-dir", *arguments, "out")
    cli("validate-data-dir", "--no-feats", "out")
    assert ids("out") == expected


def test_the_scripts_under_kaldis_names(kaldi, data):
    run_script("utils/data/get_utt2dur.sh", data)
    seconds = kaldi("wav-to-duration scp:data/wav.scp ark,t:-").split()[1::2]
    assert list(map(float, DataDir.read(data)["utt2dur"].values())) == pytest.approx(list(map(float, seconds)))
    run_script("utils/copy_data_dir.sh", "--spk-prefix", "x-", "--utt-prefix=x-", data, "copy")
    run_script("utils/combine_data.sh", "both", data, "copy")
    run_script("utils/split_data.sh", "both", 4)
    run_script("utils/subset_data_dir.sh", "both", 5, "part")
    run_script("utils/fix_data_dir.sh", "both")
    parts = [f"both/split4/{number}" for number in range(1, 5)]
    assert [key for part in parts for key in ids(part)] == IDS + [f"x-{key}" for key in IDS]
    assert DataDir.read(Path("both")).original("x-a-1") == "a-1"
    assert sum(len(DataDir.read(Path(part)).spk2utt()) for part in parts) == 6
    for path in ("both", "part", parts[-1]):
        run_script("utils/validate_data_dir.sh", "--no-feats", "--no-text", path)
        assert_valid_for_kaldi(kaldi, path)
    utt2spk, spk2utt = ((data / name).read_text() for name in ("utt2spk", "spk2utt"))
    assert run_script("utils/utt2spk_to_spk2utt.pl", input=utt2spk) == spk2utt == "a a-1 a-2 a-3\nb b-1 b-2\nc c-1\n"
    assert run_script("utils/spk2utt_to_utt2spk.pl", data / "spk2utt") == utt2spk
    assert run_script("utils/filter_scp.pl", "-f", 2, "--exclude", write("list", "a\nb\n"), input=utt2spk) == "c-1 c\n"


def test_combining_clashing_ids_or_onto_an_input_is_refused(cli, data):
    data_dir("other", wav_scp={"a-1": wav("other.wav")}, utt2spk="a-1 a\n")
    cli.refuses("combine-data", "out", data, "other", saying=["'a-1'", "--utt-prefix"])
    cli.refuses("subset-data-dir", data, 2, data, saying="also an input")
    assert ids(data) == IDS


def test_misspelt_options_and_commands(cli):
    cli.refuses("make-mfcc", "--mfcc-conf", "x", ".", saying="'--mfcc-config'")
    cli.refuses("extrac", saying="'extract'")
