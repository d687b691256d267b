# The student of `pyspk distil`: the TDNN of cpu.yaml, which learns from the teacher alone and so needs no labels.
base: cpu.yaml
augment: {speeds: [0.93, 1.07]}
train:
  objective: {name: distillation}
  loss: {name: none}
  projection: null
