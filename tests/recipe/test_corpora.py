"""The recipes under egs/, on miniature corpora in the real layouts."""

import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import soundfile

from pyspk.kaldi.text_tables import read_table
from tests.helpers import run_script, speech_like, wav, write, write_m4a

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


def final():
    return json.loads(Path("exp/results.json").read_text())["final"]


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
    for speaker, video, take, samples in recordings(corpus, range(12)):
        if speaker < 7:
            write_m4a(f"vox2/dev/aac/id{speaker:05d}/vid-{video}/{take:05d}.m4a", samples)
        else:
            wav(f"vox1/{'dev' if speaker < 10 else 'test'}/wav/id1{speaker:04d}/vid-{video}/{take:05d}.wav", samples)
    for name in ("musan/noise/a.wav", "musan/music/b.wav", "musan/speech/c.wav", "RIRS_NOISES/simulated_rirs/r.wav"):
        wav(name, speech_like(0.2))
    for name, speakers in (("O", (10, 11)), ("E", range(7, 12))):
        pairs = ((a, b) for a in speakers for b in speakers)
        write(name, "".join(f"{int(a == b)} id1{a:04d}/vid-0/00000.wav id1{b:04d}/vid-1/00001.wav\n" for a, b in pairs))
    return [
        "egs/voxceleb/run.sh",
        "--work-dir",
        ".",
        "--vox1",
        "vox1",
        "--vox2",
        "vox2",
        "--musan",
        "musan",
        "--rirs",
        "RIRS_NOISES",
    ]


def test_voxceleb_xvector_on_the_o_list(voxceleb):
    run_script(*voxceleb, "--trials", "O", *BRIEF, *NARROW, "--set", "egs={min_frames: 100, min_utterances: 2}")
    assert speakers_of("test") == {"id10010", "id10011"} and len(speakers_of("train") | speakers_of("valid")) == 10
    assert final()["trials"] == 4


def test_voxceleb_ecapa_on_the_e_list_trains_on_no_test_speaker(voxceleb):
    small = ["--set", "train.network.channels=16", "--set", "finetune={batch: {size: 4}}"]
    run_script(*voxceleb, "--trials", "E", "--config", "egs/voxceleb/conf/ecapa.yaml", *BRIEF, *small)
    assert all(name.startswith("id0") for name in speakers_of("train") | speakers_of("valid"))
    assert final()["trials"] == 25 and Path("exp/xvector_pretrain/model.json").is_file()
