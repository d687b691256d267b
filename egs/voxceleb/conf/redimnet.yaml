# ReDimNet-B2 (Yakovlev et al., 2024) on 72 mel bins, with the schedule of ecapa.yaml run for longer.
features: {kind: fbank, conf: fbank72.conf, vad: false, cmn_window: 300}
augment: {speeds: [0.9, 1.1], reverb: 0.3, additive: 0.4}
egs: {source: waveform}

train:
  network: {encoder: redimnet, size: b2}
  loss: {name: aam-softmax, margin: 0.2, scale: 32, margin_warmup: 0.3}
  batch: {size: 256, chunk_frames: [200, 200]}
  augment: {time_mask: 5, frequency_mask: 10}
  optimiser: adamw
  learning_rate: 2.0e-3
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.05
  epochs: 20
  validations: 40
  tolerance: 0.05

finetune:
  loss: {margin: 0.5, margin_warmup: 0}
  batch: {size: 64, chunk_frames: [600, 600]}
  augment: {time_mask: 0, frequency_mask: 0}
  learning_rate: 5.0e-5
  epochs: 1
  validations: 4

protonet: {enabled: false}
relation: {enabled: false}
backend: {lda_dim: 192, systems: [cosine, cosine_asnorm], preferred_system: cosine_asnorm, cohort_size: 6000, top: 300}
runtime: {workers: 8}
