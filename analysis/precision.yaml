# What bfloat16 does to test scores, on networks that are wide enough for it.
name: precision
seeds: 2
data:
  - {kind: uci, name: concrete, splits: 5}
  - {kind: uci, name: kin8nm, splits: 5}
  - {kind: uci, name: naval, splits: 5}
model: {hidden: [256, 256]}
train: {steps: 2000, batch_size: 128, lr: 3e-3, precision: {compare: [float32, bfloat16]}}
methods: [dropout, evidential]
