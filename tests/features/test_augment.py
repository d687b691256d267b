from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage

from pyspk.data.datadir import DataDir
from pyspk.features import effects, sounds
from pyspk.features.augment import Augmenter, noise_files, room_files, sound_files
from pyspk.features.augment_config import AugmentConfig
from pyspk.util.errors import UserError
from tests.helpers import data_dir, speech_like, wav

WAVE = speech_like().astype(np.float32)


def decibels(signal, noise):
    return 10 * np.log10(np.mean(signal.astype(float) ** 2) / np.mean(noise.astype(float) ** 2))


def corrupted(seed=0, **settings):
    return Augmenter(AugmentConfig(**settings), 16000).corrupt(WAVE, np.random.default_rng(seed))


def test_smoothing_equals_scipys():
    assert np.allclose(effects.smooth(WAVE, 0.75), scipy.ndimage.gaussian_filter1d(WAVE, 0.75), atol=0.01)


def test_speed_changes_length_and_pitch():
    faster = effects.change_speed(np.sin(2 * np.pi * 1000 * np.arange(16000, dtype="f") / 16000), 1.1, 16000)
    assert len(faster) == round(16000 / 1.1)
    assert np.abs(np.fft.rfft(faster)).argmax() * 16000 / len(faster) == pytest.approx(1100, abs=2)


def test_reverberation_is_aligned_and_keeps_power():
    expected = np.convolve(WAVE, [0.1, 0, -1, 0, 0.5])[2:-2]
    expected *= np.sqrt(np.mean(WAVE**2) / np.mean(expected**2))
    assert np.allclose(effects.reverberate(WAVE, np.array([0.1, 0, -1, 0, 0.5], "f")), expected, atol=0.05)


def test_simulated_room_decays_at_its_rt60_and_sooner_at_high_frequencies():
    for seed in range(5):
        response = sounds.room_response(0.5, 16000, np.random.default_rng(seed))
        early, late = (np.abs(np.fft.rfft(response[start : start + 1600] * np.hanning(1600))) for start in (900, 4900))
        assert 25 < decibels(early[1:20], late[1:20]) < 40
        assert decibels(early[400:], late[400:]) > 28


def test_generated_noises_have_unit_power_and_differ_in_colour():
    noises = [sounds.everyday_noise(16000, 16000, np.random.default_rng(seed)) for seed in range(40)]
    assert [effects.power(noise) for noise in noises] == pytest.approx([1] * 40, rel=1e-3)
    high_shares = [decibels(np.diff(noise), noise) for noise in noises]
    assert max(high_shares) - min(high_shares) > 20


def test_peak_normalisation_uses_the_absolute_peak():
    assert effects.peak_normalise(np.array([1, -4], "f")).tolist() == pytest.approx([32767 / 4, -32767])


def test_gain_and_generated_noise():
    assert np.allclose(corrupted(gain=1, gain_db=(-20, -20)), WAVE / 10)
    assert decibels(WAVE, corrupted(additive=1, noise_snr=(7, 7)) - WAVE) == pytest.approx(7, abs=0.01)


def test_coloured_noise_comes_with_its_probability_and_level():
    added = np.array([(corrupted(seed, coloured_noise=0.7) - WAVE).std() for seed in range(200)])
    assert (added > 0).mean() == pytest.approx(0.7, abs=0.1) and 100 < np.median(added[added > 0]) < 600


def test_musan_kinds_get_their_own_snr():
    for number, kind in enumerate(("noise", "music", "speech")):
        wav(f"musan/{kind}/source/a.wav", speech_like(0.4, seed=number))
    ranges = {"noise_snr": (1, 1), "music_snr": (8, 8), "babble_snr": (17, 17)}
    results = (corrupted(seed, additive=1, noise_dir=Path("musan"), **ranges) for seed in range(20))
    assert {round(decibels(WAVE, result - WAVE)) for result in results} == {1, 8, 17}


ROOMS = [
    "real_rirs_isotropic_noises/RVB2014_type1_rir_largeroom1_far_angla.wav",
    "real_rirs_isotropic_noises/air_type1_air_binaural_office_0_1.wav",
    "simulated_rirs/smallroom/Room001/Room001-00001.wav",
]
NOISES = [
    "pointsource_noises/noise-free-sound-0000.wav",
    "real_rirs_isotropic_noises/RVB2014_type1_noise_largeroom1_1.wav",
]


@pytest.mark.parametrize("folder", ["corpora", "corpora/RIRS_NOISES", "corpora/RIRS_NOISES/real_rirs_isotropic_noises"])
def test_rooms_and_noises_are_kept_apart_at_any_level_of_rirs_noises(folder):
    rooms, noises = ([wav(f"corpora/RIRS_NOISES/{name}") for name in names] for names in (ROOMS, NOISES))
    rooms, noises = (
        [path for path in paths if path.is_relative_to(Path(folder).absolute())] for paths in (rooms, noises)
    )
    assert room_files(Path(folder)) == rooms and noise_files(Path(folder)) == {"noise": noises}
    assert sound_files(AugmentConfig(reverb=1, rir_dir=Path(folder))) == rooms


def test_folder_names_tell_rooms_from_noises_and_other_names_count_as_given():
    room, noise, unnamed = (wav(f"sounds/{name}.wav") for name in ("rirs/music_hall", "noise/dog", "stairs"))
    assert room_files(Path("sounds")) == [unnamed, room] and noise_files(Path("sounds")) == {"noise": [unnamed, noise]}


@pytest.mark.parametrize(
    ("find", "name"), [(room_files, NOISES[0]), (room_files, "music/music-fma-0000.wav"), (noise_files, ROOMS[2])]
)
def test_a_folder_of_only_the_other_kind_is_refused(find, name):
    with pytest.raises(UserError, match="its files are named as"):
        find(wav(name).parent)


def test_augmented_directory_is_valid_and_independent_of_jobs(cli):
    data_dir("d", wav_scp={"a-1": wav("a.wav"), "b-1": wav("b.wav")}, utt2spk={"a-1": "a", "b-1": "b"})
    settings = ["--set", "augment={speeds: [0.9], copies: 1, reverb: 1}"]
    cli("augment", *settings, "d", "one")
    cli("augment", *settings, "--nj", 2, "d", "two")
    cli("validate-data-dir", "--no-feats", "one")
    one, two = DataDir.read(Path("one")), DataDir.read(Path("two"))
    assert one.spk2utt()["sp0.9-a"] == ["sp0.9-a-1", "sp0.9-a-1-aug1"] and one.original("sp0.9-a-1-aug1") == "a-1"
    first, second = ({key: Path(file).read_bytes() for key, file in data["wav.scp"].items()} for data in (one, two))
    assert first == second and len(first) == 8 and first["a-1-aug1"] != first["b-1-aug1"]
