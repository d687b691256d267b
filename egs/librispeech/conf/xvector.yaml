# The published x-vector, with one corrupted copy of the data: simulated rooms and generated noise.
base: ../../../conf/xvector.yaml
augment: {copies: 1, reverb: 0.5, additive: 0.7}
