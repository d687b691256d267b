import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pyspk.data.demo import example_speech
from pyspk.features.silero_network import packaged_file, silero_network
from pyspk.util.onnx_sessions import open_session


def test_it_gives_the_probabilities_of_the_publishers_graph_across_calls():
    wave = np.concatenate([*example_speech(4), np.zeros(8000, np.float32)]) / np.float32(32768)
    windows = sliding_window_view(wave, 576)[::512]
    graph, empty = open_session(packaged_file("silero_vad_16k_sequence.onnx").read_bytes()), np.zeros((1, 1, 128), "f")
    [expected] = graph.run(["speech_probs"], {"input": windows, "h": empty, "c": empty})
    state = np.zeros((2, 128), np.float32)
    found = np.concatenate([silero_network()(part, state) for part in np.split(windows, [1, 40])])
    assert len(windows) > 200 and expected.min() < 0.1 and expected.max() > 0.5
    np.testing.assert_allclose(found, expected, atol=1e-4)
