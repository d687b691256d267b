# ECAPA-TDNN on a weighted sum of WavLM Large's layers: first with WavLM frozen, then with all of it fine-tuned at a
# low rate. It needs the extra `pretrained`. The rates are untuned.
features: {kind: samples, vad: false, cmn_window: 0}
augment: {speeds: [0.9, 1.1], reverb: 0.3, additive: 0.4}
egs: {source: waveform}

train:
  network:
    pretrained: {model: "hf://microsoft/wavlm-large", window: 300}
    normalise_input: true
    encoder: ecapa
    channels: 512
  loss: {name: aam-softmax, margin: 0.2, scale: 32, margin_warmup: 0.3}
  batch: {size: 128, chunk_frames: [300, 300]}
  optimiser: adamw
  learning_rate: 1.0e-3
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.05
  epochs: 6
  validations: 12
  tolerance: 0.05

finetune:
  loss: {margin_warmup: 0}
  batch: {size: 32}
  accumulate: 4
  learning_rate: 1.0e-4
  part_rates: {pretrained.model: 1.0e-5}
  max_gradient_norm: 5
  epochs: 2
  validations: 8

protonet: {enabled: false}
relation: {enabled: false}
backend: {lda_dim: 192, systems: [cosine, cosine_asnorm], preferred_system: cosine_asnorm, cohort_size: 6000, top: 300}
runtime: {workers: 8}
