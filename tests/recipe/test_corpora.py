"""The recipes under egs/, on miniature corpora in the real layouts."""

import hashlib
import importlib
import io
import json
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import soundfile

import pyspk
from pyspk.data import corpora
from pyspk.kaldi.text_tables import read_table
from tests.helpers import ROOT, run_script, speech_like, wav, write, write_m4a

LISTS = ("veri_test2", "list_test_all2", "list_test_hard2")
BRIEF = [
    *("--set", "train={steps: 4, validations: 1, accumulate: 1, batch: {size: 8}}"),
    *("--set", "protonet.enabled=false", "--set", "relation.enabled=false"),
]
NARROW = ["--set", "train.network={layers: [[16, 5, 1], [32, 1, 1]], dense: [16]}"]


class Mirror(BaseHTTPRequestHandler):
    """Serves `server.files`, with ranges. It drops the connection half way while `server.drops` lasts."""

    def do_GET(self):
        content = self.server.files[self.path]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(content) - start)
        self.end_headers()
        self.server.drops -= 1
        self.wfile.write(content[start : len(content) // 2 if self.server.drops >= 0 else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.starts, server.drops = {}, [], 0
        server.options = ["--mirror", f"http://127.0.0.1:{server.server_port}", "--checksums", "md5sum.txt"]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def publish(mirror, resource, part, members):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    mirror.files[f"/{resource}/{part}.tar.gz"] = archive.getvalue()
    sums = (f"{hashlib.md5(content).hexdigest()}  {Path(path).name}\n" for path, content in mirror.files.items())
    write("md5sum.txt", "".join(sums))


def recordings(corpus, speakers):
    """Yield (speaker number, session number, take, samples)."""
    for path in sorted(corpus.glob("*/*/[ab]/*-[01].wav")):
        speaker, session, take = path.stem.split("-")
        if int(speaker[5:]) in speakers:
            yield int(speaker[5:]), "ab".index(session), int(take), soundfile.read(path)[0]


def publish_librispeech(mirror, corpus, resource, part, speakers):
    members = {}
    for speaker, chapter, take, samples in recordings(corpus, speakers):
        stem = f"LibriSpeech/{part}/{speaker}/{chapter}/{speaker}-{chapter}"
        members[f"{stem}-{take:04d}.flac"], members[f"{stem}.trans.txt"] = wav("a.flac", samples).read_bytes(), b"TEXT"
    publish(mirror, resource, part, members)


def speakers_of(part):
    return set(read_table(Path("exp/data", part, "spk2utt")))


def final(exp="exp"):
    return json.loads(Path(exp, "results.json").read_text())["final"]


def test_mini_librispeech_resumes_its_download(mirror, corpus):
    publish_librispeech(mirror, corpus, 31, "train-clean-5", range(7))
    publish_librispeech(mirror, corpus, 31, "dev-clean-2", range(16, 19))
    command = ["egs/mini_librispeech/run.sh", "--work-dir", ".", "--corpus=corpus", *mirror.options]
    mirror.drops = 1
    assert "again to resume" in run_script(*command, status=1)
    run_script(*command, *BRIEF, *NARROW, "--set", "backend.chunks=300")
    assert mirror.starts[1] == len(mirror.files["/31/train-clean-5.tar.gz"]) // 2
    assert speakers_of("test") == {"16", "17", "18"} and final()["targets"] == 12


def test_librispeech_uses_the_parts_that_are_there(mirror, corpus):
    for part, speakers in (
        ("train-clean-100", range(3)),
        ("train-clean-360", range(3, 5)),
        ("test-clean", range(16, 19)),
    ):
        publish_librispeech(mirror, corpus, 12, part, speakers)
    for speaker, chapter, take, samples in recordings(corpus, range(5, 7)):
        wav(f"own/train-other-500/{speaker}/{chapter}/{speaker}-{chapter}-{take}.flac", samples)
    run_script("egs/librispeech/run.sh", "--work-dir", ".", "--corpus", "own", *mirror.options, *BRIEF, *NARROW)
    assert len(speakers_of("train") | speakers_of("valid")) == 7 and len(mirror.starts) == 3 and final()["trials"] == 60


def test_bad_archives_are_refused(cli, mirror):
    command = ["prepare-librispeech", *mirror.options, "corpus", "data", "dev-clean"]
    publish(mirror, 12, "dev-clean", {"../../escaped": b"x"})
    cli.refuses(*command[:3], *command[5:], saying="MD5")
    cli.refuses(*command, saying="outside")
    assert not Path("escaped").exists() and not Path("corpus/LibriSpeech").exists()


@pytest.fixture
def voxceleb(corpus):
    """The trees as their archives unpack: 5 and 3 speakers in VoxCeleb2's dev and test, and 3 and 2 in VoxCeleb1's."""
    for speaker, video, take, samples in recordings(corpus, range(13)):
        if speaker < 8:
            write_m4a(f"vox2/{'dev/' * (speaker < 5)}aac/id{speaker:05d}/vid-{video}/{take:05d}.m4a", samples)
        else:
            wav(f"vox1/{'dev' if speaker < 11 else 'test'}/wav/id1{speaker:04d}/vid-{video}/{take:05d}.wav", samples)
    for name in ("musan/noise/a.wav", "musan/music/b.wav", "musan/speech/c.wav", "RIRS_NOISES/simulated_rirs/r.wav"):
        wav(name, speech_like(0.2))
    for name, speakers in zip(LISTS, [(11, 12), range(8, 13), range(9, 12)], strict=True):
        pairs = ((a, b) for a in speakers for b in speakers)
        lines = (f"{int(a == b)} id1{a:04d}/vid-0/00000.wav id1{b:04d}/vid-1/00001.wav\n" for a, b in pairs)
        write(f"vox1/{name}.txt", "".join(lines))
    options = ["--work-dir=.", "--vox1=vox1", "--vox2=vox2", "--musan=musan", "--rirs=RIRS_NOISES"]
    return ["egs/voxceleb/run.sh", *options]


def ids(*numbers):
    return {f"id{number:05d}" for number in numbers}


def test_voxceleb_trains_on_all_of_the_dev_part_and_reports_three_lists(cli, voxceleb):
    shown = run_script(*voxceleb, *BRIEF, *NARROW, "--set", "egs={min_frames: 100, min_utterances: 2}")
    assert (speakers_of("train"), speakers_of("valid")) == (ids(*range(5)), ids(5, 6, 7))
    assert speakers_of("test") == ids(10011, 10012) and len(speakers_of("test2")) == 5
    rows = [line.split()[:3] for line in shown.partition("The final system:\n")[2].splitlines()[1:4]]
    eers = [final(exp)["eer"] for exp in ("exp", "exp/test2", "exp/test3")]
    assert rows == [[name, str(count), f"{eer:.2f}"] for name, count, eer in zip(LISTS, (4, 25, 9), eers, strict=True)]
    assert "list_test_hard2 EER %" in cli("table", "x=exp", "x=exp/test3")


def test_voxceleb_takes_several_lists_or_other_test_data(voxceleb, corpus):
    lists = [f"--trials=vox1/{name}.txt" for name in LISTS[::2]]
    run_script(*voxceleb, *lists, "--train-parts", "vox1 vox2-dev", "--stop-stage", 0)
    assert speakers_of("train") == ids(*range(5), 10008) and speakers_of("test2") == ids(10009, 10010, 10011)
    run_script(*voxceleb, lists[0], "--test-data", corpus / "test", "--stop-stage", 0)
    assert len(speakers_of("test")) == 6 and "id10011" not in speakers_of("train")


def test_a_released_voxceleb_experiment_keeps_its_training_data(voxceleb):
    values = {name: [str(Path(name).absolute())] for name in ("vox1", "vox2")}
    values["trials"] = [str(Path(f"vox1/{LISTS[0]}.txt").absolute())]
    stored = {"values": values, "script": str(ROOT / "egs/voxceleb/run.sh"), "defaults": dict.fromkeys(values, "")}
    write("exp/experiment.json", json.dumps({"format_version": 2, **stored}))
    run_script(voxceleb[0], "--work-dir=.", "--stop-stage", 0)
    assert len(speakers_of("train") | speakers_of("valid")) == 11 and speakers_of("test") == ids(10011, 10012)


def test_voxceleb2s_test_part_is_found_in_any_layout(cli, voxceleb, monkeypatch):
    command = ["prepare-voxceleb", "--vox1", "vox1", "--trials", f"vox1/{LISTS[1]}.txt", "data"]
    cli.refuses(*command, saying="need --vox2")
    for speaker in Path("vox2").glob("**/id0*/"):
        shutil.copytree(speaker, Path("flat/wav", speaker.name))
    monkeypatch.setattr(corpora, "_VOXCELEB2_DEV_SPEAKERS", 5)
    cli.refuses(*command, "--vox2", "flat", saying="vox2_meta.csv")
    rows = (f"id{n:05d} ,n{n:06d} ,m ,{'dev' if n < 5 else 'test'} \r\n" for n in range(8))
    write("flat/vox2_meta.csv", "VoxCeleb2 ID ,VGGFace2 ID ,Gender ,Set \r\n" + "".join(rows))
    Path("vox2/aac").rename("vox2/vox2_test_aac")
    for root in ("flat", "vox2"):
        cli(*command, "--vox2", root)
        assert set(read_table(Path("data/valid/spk2utt"))) == ids(5, 6, 7)
    cli(*command, "--vox2", "vox2", "--train-parts", "vox2-dev vox2-test")
    assert len(read_table(Path("data/train/spk2utt"))) == 8 and not Path("data/valid/utt2spk").exists()
    assert set(pyspk.read_data("vox1").table("utt2spk").values()) == ids(*range(10008, 10013))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "network"),
    [
        ("ecapa", "{channels: 16}"),
        ("redimnet", "{size: b0}"),
        ("wavlm", "{channels: 16, pretrained: {model: published, window: 100}}"),
    ],
)
def test_voxceleb_configs_report_the_model_before_and_after_fine_tuning(voxceleb, config, network):
    if config == "wavlm":
        importlib.import_module("tests.nn.test_pretrained").publish("wavlm")
    small = [f"train.network={network}", "train.batch.chunk_frames=[100, 100]", "runtime.workers=1"]
    small.append("finetune={accumulate: 1, validations: 1, batch: {size: 4, chunk_frames: [100, 100]}}")
    options = ["--trials", f"vox1/{LISTS[1]}.txt", "--config", f"egs/voxceleb/conf/{config}.yaml"]
    run_script(*voxceleb, *options, *BRIEF, *(f"--set={assignment}" for assignment in small))
    rows = json.loads(Path("exp/results.json").read_text())["systems"]
    assert {(row["model"], row["trials"]) for row in rows} == {("xvector_pretrain", 25), ("xvector", 25)}
