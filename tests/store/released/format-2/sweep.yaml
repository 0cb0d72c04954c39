# Made `results`, from a synthetic table with gaps. The largest learning rate is there to diverge.
name: plant
seeds: 2
save_models: true
data: {kind: table, path: plant.csv, target: power, splits: 1, shift: tail, by: temperature}
model: {hidden: [4]}
train: {epochs: 10}
methods:
  dropout: {p: 0.1, train: {lr: {grid: [0.01, 1e30]}}}
  laplace: {train: {refit: true, lr: {grid: [0.01, 1e30]}}}
  ensemble: {members: 2, head: mixture, calibrate: rescale}
  linear:
