# Made `results`, from a synthetic table with gaps. The largest learning rate is there to diverge.
name: plant
seeds: 2
save_models: true
data:
  {kind: table, path: plant.csv, target: power, splits: 1, transform: log, train_size: 40, tests: {noise: 1, summer: summer.csv}}
model: {hidden: [4]}
train: {epochs: 10}
methods:
  ensemble: {members: {compare: [1, 2]}, train: {lr: {grid: [0.01, 1e30]}}}
  evidential:
  linear:
