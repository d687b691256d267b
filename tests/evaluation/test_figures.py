import csv
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from sklearn.neighbors import NearestCentroid

import pyspk
from pyspk.data.datadir import DataDir
from pyspk.evaluation.copies import first_copies
from pyspk.evaluation.few_shot import Episodes
from pyspk.evaluation.metrics import ErrorCurve
from pyspk.report import plots
from pyspk.scoring.backend import Backend
from pyspk.scoring.scorers import CosineScorer
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.trials.generation import make_enrolment_trials
from pyspk.util.arrays import unit_length
from pyspk.util.errors import UserError
from tests.evaluation.references import reference_eer
from tests.helpers import data_dir, score_column, write


class Lists:
    """In `name`/: all pairs of five utterances a speaker, utt2spk, and the scores of the systems a and b."""

    def __init__(self, name, speakers=16, seed=0):
        rng = np.random.default_rng(seed)
        self.ids = [f"{name}{n // 5:02d}-{n % 5}" for n in range(5 * speakers)]
        self.first, self.second = np.triu_indices(len(self.ids), 1)
        self.is_target = self.first // 5 == self.second // 5
        shared = self.is_target * rng.normal(3, 1, speakers)[self.first // 5] + rng.normal(size=len(self.first))
        self.a, self.b = ((shared + noise * rng.normal(size=len(shared))).round(5) for noise in (0.5, 1.2))
        data_dir(name, utt2spk={key: key[:-2] for key in self.ids})
        self.write(f"{name}/trials", np.where(self.is_target, "target", "nontarget"))
        self.write(f"{name}/a", self.a)
        self.write(f"{name}/b", self.b)

    def write(self, path, column):
        rows = zip(self.first, self.second, column, strict=True)
        return write(path, "".join(f"{self.ids[i]} {self.ids[j]} {value}\n" for i, j, value in rows))

    def eer(self, rows):
        return reference_eer(self.a[rows], self.is_target[rows])


def evaluated(cli, *arguments):
    return json.loads(cli("eval", "--json", *arguments))


def test_cllr_and_actual_dcf_come_only_for_likelihood_ratios(cli):
    Lists("dev")
    assert not {"cllr", "act_dcf", "hter"} & evaluated(cli, "dev/trials", "dev/a").keys()
    assert "Cllr" not in cli("eval", "dev/trials", "dev/a")
    costs = ["--p-target", 0.5, "--p-target", 0.1, "--c-miss", 11]
    figures = evaluated(cli, "--llr", *costs, "dev/trials", "dev/a")
    assert figures["cllr"] > 0 and [(cost["p_target"], cost["c_miss"]) for cost in figures["costs"]] == [
        (0.5, 11),
        (0.1, 11),
    ]
    shown = f"actDCF   {figures['costs'][0]['act_dcf']:.4f} (p 0.5, Cmiss 11, Cfa 1)"
    assert shown in cli("eval", "--llr", *costs, "dev/trials", "dev/a")


@pytest.mark.parametrize("speakers", [2, 4, 16])
def test_an_interval_that_cannot_be_estimated_is_said_to_be_so(cli, speakers):
    lists = Lists("dev", speakers)
    if speakers == 16:
        lists.write("dev/a", lists.a + 100 * lists.is_target)
    assert evaluated(cli, "dev/trials", "dev/a")["eer_interval"] is None
    assert json.loads(cli("compare", "--json", "dev/trials", "dev/a", "dev/a"))["interval"] is None
    assert "95% interval not estimable" in (shown := cli("eval", "dev/trials", "dev/a")) and "5 speakers" in shown


def test_intervals_against_scipys_bootstrap(cli):
    lists, speakers = Lists("dev"), 16

    def eers(drawn):
        counts = np.bincount(drawn, minlength=speakers)
        weights = counts[lists.first // 5] * np.where(lists.is_target, 1, counts[lists.second // 5])
        a, b = (reference_eer(scores, lists.is_target, weights) for scores in (lists.a, lists.b))
        return np.array([a, a - b])

    level = 1 - 2 * scipy.stats.norm.sf(scipy.stats.t.isf(0.025, speakers - 1) * np.sqrt(speakers / (speakers - 1)))
    options = {"n_resamples": 600, "vectorized": False, "method": "percentile", "confidence_level": level}
    expected = np.array(
        scipy.stats.bootstrap([np.arange(speakers)], eers, random_state=0, **options).confidence_interval
    )
    compared = json.loads(cli("compare", "--json", "--bootstrap", 2000, "dev/trials", "dev/a", "dev/b"))
    assert compared["difference"] == pytest.approx(eers(np.arange(speakers))[1])
    assert compared["interval"] == pytest.approx(expected[:, 1], abs=0.8)
    assert evaluated(cli, "--bootstrap", 2000, "dev/trials", "dev/a")["eer_interval"] == pytest.approx(
        expected[:, 0], abs=1.2
    )
    assert compared["interval"][1] < 0 and "A has the lower EER" in cli("compare", "dev/trials", "dev/a", "dev/b")


def test_a_system_does_not_differ_from_itself_rescaled(cli):
    lists = Lists("dev")
    compared = json.loads(cli("compare", "--json", "dev/trials", "dev/a", lists.write("scaled", 4 * lists.a)))
    assert compared["difference"] == 0 and compared["interval"] == [0, 0] == compared["min_dcf_interval"]


def test_results_by_condition(cli):
    lists = Lists("dev")
    numbered = list(enumerate(lists.ids))
    data_dir(
        "dev",
        spk2gender={f"dev{n:02d}": "fm"[n % 2] for n in range(16)},
        utt2dur={key: [1.5, 2, 3, 6, 30][n % 5] for n, key in numbered},
        utt2room={key: "big hall" if n % 5 < 2 else "car" for n, key in numbered[:-5]},
        utt2snr={key: n for n, key in numbered},
    )

    def by(table, *options):
        rows = evaluated(cli, "--bootstrap", 0, "--by", f"dev/{table}", *options, "dev/trials", "dev/a")["conditions"]
        assert sum(row["trials"] for row in rows) == len(lists.a)
        return {row["condition"]: row["eer"] for row in rows}

    first, second = lists.first, lists.second
    same = [lists.eer((first // 5 % 2 == gender) & (second // 5 % 2 == gender)) for gender in (0, 1)]
    assert by("spk2gender") == pytest.approx({"f": same[0], "m": same[1], "f against m": None})
    shorter = np.minimum(first % 5, second % 5)
    assert list(by("utt2dur")) == ["1 to 2 s", "2 to 5 s", "5 to 10 s", "20 s or more"]
    assert by("utt2dur")["2 to 5 s"] == pytest.approx(lists.eer((shorter == 1) | (shorter == 2)))
    assert by("utt2dur:3")["3 s or more"] == pytest.approx(lists.eer(shorter >= 2))
    assert list(by("utt2room")) == ["big hall", "car", "big hall against car", "(not listed)"]
    assert by("utt2room", "--side", "test")["car"] == pytest.approx(lists.eer((second % 5 >= 2) & (second < 75)))
    assert list(by("utt2snr", "--side", "enroll")) == ["under 20", "20 to 40", "40 to 60", "60 or more"]
    assert "no targets" in cli("eval", "--by", "dev/spk2gender", "dev/trials", "dev/a")
    cli.refuses("eval", "--by", write("utt2x", "other 1\n"), "dev/trials", "dev/a", saying="none of the ids")
    cli.refuses("eval", "--by", write("utt2dur", "u 1\nv long\n"), "dev/trials", "dev/a", saying="'long'")


def by_condition(cli, name, text):
    rows = evaluated(cli, "--bootstrap", 0, "--by", write(f"dev/{name}", text), "dev/trials", "dev/a")["conditions"]
    return {row["condition"].replace(" dB", ""): (row["trials"], row["eer"]) for row in rows}


@pytest.mark.parametrize(
    ("header", "line", "decimal_mark", "missing"),
    [
        ("utterance id  SNR (dB)\n", "{} {}", ".", "NA"),
        ("", "{}\t{}", ",", "NaN"),
        ("", "{} {}", ".", ""),
        ("id,snr\r\n", "{},{},", ".", "#N/A"),
        ("utt id;snr\n", "{};{}", ",", ""),
        ('"id" "snr"\n', '"{}" {}', ".", "NA"),
        ("", '{},"{}"', ",", "-"),
        ("", "{} {}dB", ".", None),
    ],
)
def test_a_table_of_numbers_as_people_save_it(cli, header, line, decimal_mark, missing):
    snrs = {key: str(n / 2 - 5) for n, key in enumerate(Lists("dev").ids) if n != 7}
    expected = by_condition(cli, "utt2snr", "".join(f"{key} {snr}\n" for key, snr in snrs.items()))
    assert "under 5.5" in expected and expected["(not listed)"][0] == 79 and "(sides differ)" not in expected
    rows = {key: snr.replace(".", decimal_mark) for key, snr in snrs.items()}
    rows |= {} if missing is None else {"dev01-2": missing}
    assert by_condition(cli, "utt2snr", header + "\n".join(line.format(*row) for row in rows.items())) == expected


def test_names_keep_na_and_ambiguous_numbers_are_refused(cli):
    ids = Lists("dev").ids
    regions = "".join(f"{key} {['NA', 'EU', 'AS', 'AF'][n % 4]}\n" for n, key in enumerate(ids))
    expected = by_condition(cli, "utt2region", regions)
    assert "EU against NA" in expected and by_condition(cli, "utt2region", "id region\n" + regions) == expected
    for odd, words in (("1O", "not a number"), ("1,200", "thousands")):
        table = write("utt2x", "".join(f"{key} {odd if n == 9 else n}\n" for n, key in enumerate(ids)))
        cli.refuses("eval", "--by", table, "dev/trials", "dev/a", saying=[odd, words])


def test_names_never_become_formulas(cli):
    Lists("dev")
    names = ["@SUM(1)", "+1", "-2+3", '"@A1"', "plain"]
    experiments = ["--trials", "dev/trials", "--", *(f"{name}=dev/a" for name in names)]
    expected = ["'@SUM(1)", "'+1", "'-2+3", '"@A1"', "plain"]
    assert [row[0] for row in csv.reader(cli("table", "--format", "csv", *experiments).splitlines())][1:] == expected
    cli("det", "--out", "det.tsv", *experiments)
    rows = csv.DictReader(Path("det.tsv").read_text().splitlines(), delimiter="\t")
    assert list(dict.fromkeys(row["system"] for row in rows)) == expected
    Lists("test", seed=1)
    write("test/results.json", '{"test_set": "=1+1"}')
    write("dev/results.json", "{}")
    assert ",'=1+1 EER %," in cli("table", "--format", "csv", "dev/a", "test/a")


def test_copies_are_found_by_their_embeddings():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(500, 32)).astype("f")
    embeddings[[70, 80, 90]] = embeddings[[3, 3, 400]] + np.array([[0], [1e-6], [1e-6]])
    expected = np.arange(500)
    expected[[70, 80, 400]] = 3, 3, 90
    assert np.array_equal(first_copies(embeddings), expected)
    assert np.array_equal(first_copies(1 + 5e-5 * rng.normal(size=(50, 32))), np.arange(50))


def test_fusion_against_scikit_learn(cli):
    dev, test = Lists("dev"), Lists("test", seed=1)
    training = ["--train-trials", "dev/trials", "--train-scores", "dev/a", "--train-scores", "dev/b"]
    cli("fuse", *training, test.write("unlabelled", [""] * len(test.a)), "test/a", "test/b", "fused")
    # Each trial counts a little for the other class too: Platt's softened labels.
    inputs, doubt = np.column_stack([dev.a, dev.b]), 1 / (dev.is_target.sum() + 2)
    weights = np.where(dev.is_target, 1 / dev.is_target.mean(), 1 / (~dev.is_target).mean())
    reference = LogisticRegression(C=1e9, tol=1e-10).fit(
        np.tile(inputs, (2, 1)), np.r_[dev.is_target, ~dev.is_target], np.r_[weights * (1 - doubt), weights * doubt]
    )
    assert score_column("fused") == pytest.approx(
        reference.decision_function(np.column_stack([test.a, test.b])), abs=1e-3
    )
    cli.refuses("fuse", *training, "test/trials", "test/a", "test/b", saying="2 --train-scores")
    cli.refuses("fuse", *training, "test/trials", "test/a", "test/b", "test/b", saying="also an input")
    assert np.array_equal(score_column("test/b"), test.b)


@pytest.mark.parametrize("repeated", ["dev00-0 dev00-1", "dev00-1 dev00-0", "dev00/0.wav dev00/1.wav"])
def test_fusion_is_never_tested_on_its_training_trials(cli, repeated):
    Lists("dev")
    files = write("trials", f"x y\n{repeated}\n"), write("scores", f"x y 1\n{repeated} 2\n")
    cli.refuses(
        "fuse", "--train-trials", "dev/trials", "--train-scores", "dev/a", *files, "out", saying="1 trials are also"
    )
    assert not Path("out").exists()


def test_one_table_across_systems_and_test_sets(cli):
    dev, test = Lists("dev"), Lists("test", seed=1)
    for name in ("dev", "test"):
        write(f"{name}/results.json", '{"test_set": "eval"}')
    dev.write("dev/scores", dev.a)
    experiments = ["50% x_1|=dev", "b=dev/b", "50% x_1|=test/a"]
    headings, first, second = csv.reader(cli("table", "--format", "csv", "--no-intervals", *experiments).splitlines())
    assert headings[1::2] == ["eval EER %", "eval (2) EER %"]
    assert first[1::2] == [f"{lists.eer(slice(None)):.2f}" for lists in (dev, test)]
    assert float(second[1]) == pytest.approx(reference_eer(dev.b, dev.is_target), abs=0.006) and second[3] == ""
    assert r"50\% x\_1\textbar{} &" in cli("table", "--format", "latex", *experiments)
    assert r"| 50% x\_1\| |" in cli("table", "--format", "markdown", *experiments)
    cli.refuses("table", dev.write("loose", dev.a), saying="--trials")


def test_several_runs_under_one_name(cli):
    dev = Lists("dev")
    eers = [reference_eer(scores, dev.is_target) for scores in (dev.a, dev.b)]
    mean, deviation = f"{np.mean(eers):.2f}", f"{abs(eers[0] - eers[1]) / 2**0.5:.2f}"
    runs = ["--trials", "dev/trials", "x=dev/a", "x=dev/b", "a=dev/a", "b=dev/b"]
    assert f"{mean} ± {deviation}" in cli("table", *runs)
    assert rf"{mean} $\pm$ {deviation}" in cli("table", "--format", "latex", *runs)
    both, a, b = csv.DictReader(cli("table", "--format", "csv", *runs).splitlines())
    assert (both["runs"], both["EER %"], both["EER % SD"], a["runs"], a["EER % SD"]) == ("2", mean, deviation, "1", "")
    lows = [float(row["95% interval"].split()[0]) for row in (a, both, b)]
    assert lows[0] < lows[1] < lows[2]
    cli("det", "--out", "det.tsv", *runs)
    assert "x, run 2\t" in Path("det.tsv").read_text()
    cli.refuses("table", *runs, "x=dev/a", saying="same scores")


def test_compare_in_python_gives_the_commands_figures(cli):
    dev = Lists("dev")
    found = pyspk.compare(dev.a.tolist(), dev.b, pyspk.read_trials("dev/trials"), p_target=0.05)
    assert found == json.loads(cli("compare", "--json", "--p-target", 0.05, "dev/trials", "dev/a", "dev/b"))
    with pytest.raises(UserError, match="shape"):
        pyspk.compare(dev.a, dev.b[1:], pyspk.read_trials("dev/trials"))


def test_the_det_plot_and_its_points(cli):
    dev = Lists("dev")
    outputs = [word for suffix in ("pdf", "svg", "png", "tsv") for word in ("--out", f"det.{suffix}")]
    cli("det", *outputs, "--trials", "dev/trials", r"_a $\x$=dev/a", "dev/b")
    assert Path("det.pdf").read_bytes().startswith(b"%PDF") and b"Type3" not in Path("det.pdf").read_bytes()
    assert Path("det.png").read_bytes().startswith(b"\x89PNG") and r"_a $\x$" in Path("det.svg").read_text()
    with Path("det.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["system"] == "dev/b"]
    false_accept, hit, _ = roc_curve(dev.is_target, dev.b)
    expected = {(round(100 * x, 4), round(100 * (1 - y), 4)) for x, y in zip(false_accept, hit, strict=True)}
    found = {(round(float(row["false_accept"]), 4), round(float(row["miss"]), 4)) for row in rows}
    assert found <= expected and len(found) > 0.9 * len(expected)
    [line] = plots.det_curves({"b": ErrorCurve.of(dev.b, dev.is_target)}).lines
    assert 100 * scipy.stats.norm.cdf(line.get_ydata()) == pytest.approx([float(row["miss"]) for row in rows], abs=1e-4)
    cli.refuses("det", "--out", "det.docx", "--trials", "dev/trials", "dev/a", saying="pdf, svg, png")


def sessions_with_copies(speakers):
    originals = {
        f"s{n:02d}-{session}-{take}": f"s{n:02d}" for n in range(speakers) for session in "ab" for take in "123"
    }
    utt2spk = originals | {f"{key}-noisy": speaker for key, speaker in originals.items()}
    return DataDir({"utt2spk": utt2spk, "utt2uniq": {key: key.removesuffix("-noisy") for key in utt2spk}}, Path("data"))


def test_episodes_cross_sessions_and_never_use_a_recording_twice():
    data = sessions_with_copies(8)
    for shots, cross_sessions in [(3, True), (5, False)]:
        episodes = Episodes.draw(data, data.utterances(), 4, shots, 50)
        names = np.array(episodes.utterances)
        assert episodes.cross_sessions == cross_sessions and len(np.unique(episodes.query)) > 60
        for queries, supports in zip(names[episodes.query], names[episodes.support], strict=True):
            assert len({query[:3] for query in queries}) == 4
            for query, support in zip(queries, supports, strict=True):
                assert {key[:3] for key in support} == {query[:3]}
                assert len({key[:7] for key in (query, *support)}) == 1 + shots
                assert not cross_sessions or query[4] not in {key[4] for key in support}
    with pytest.raises(UserError, match="9 speakers with 2 utterances each, and there are 8"):
        Episodes.draw(data, data.utterances(), 9, 1, 10)


@pytest.mark.filterwarnings("ignore")
def test_few_shot_accuracy_against_a_nearest_centroid_classifier():
    data, rng = sessions_with_copies(12), np.random.default_rng(0)
    keys = data.utterances()
    embeddings = rng.normal(size=(12, 6))[np.arange(len(keys)) // 12] + rng.normal(size=(len(keys), 6))
    episodes, system = Episodes.draw(data, keys, 5, 2, 60), System(CosineScorer(Backend()))
    accuracies = []
    for support, query in zip(episodes.support, episodes.query, strict=True):
        classifier = NearestCentroid().fit(
            np.repeat(unit_length(embeddings[support].mean(axis=1)), 2, axis=0), np.repeat(range(5), 2)
        )
        accuracies.append(classifier.score(unit_length(embeddings[query]), range(5)))
    figures = episodes.figures(system, Vectors(keys, embeddings))
    assert figures["accuracy"] == pytest.approx(100 * np.mean(accuracies))
    assert figures["interval"][0] + 3 < figures["accuracy"] < figures["interval"][1] - 3
    assert episodes.figures(system, Vectors(keys, np.ones((len(keys), 6))))["accuracy"] == pytest.approx(20)


def test_many_enrolments_keep_every_target_and_sample_the_rest():
    data = sessions_with_copies(30)
    assert len(make_enrolment_trials(data, data)) == 30 * 360
    trials = make_enrolment_trials(data, data, max_trials=100)
    assert len(set(trials.pairs())) == len(trials) <= 3600 and trials.labels().sum() == 360
    assert [test.startswith(speaker) for speaker, test in trials.pairs()] == trials.labels().tolist()
