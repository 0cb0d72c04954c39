# y = x³ + noise, trained on [-4, 4] and tested on [-6, 6], with networks that fit it.
name: cubic
seeds: 10
data: {kind: cubic}
model: {hidden: [50]}
train: {epochs: 200, batch_size: 32, lr: 1e-2}
methods:
  dropout: {}
  dropconnect: {}
  ensemble: {members: 5}
  bayesian: {}
  evidential: {}
