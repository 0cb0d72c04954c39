# Made `results` with the release of format 1: every method, on the built-in network and on a user's.
name: methods
save_models: true
data: {kind: table, path: plant.csv, target: power, splits: 1}
train: {epochs: 2}
model: {hidden: [3]}
methods:
  dropconnect: {p: 0.2}
  bayesian: {}
  evidential: {}
  batchensemble: {}
  vbll: {}
  derived: {method: "own.py:Derived", p: 0.2}
  own-dropout: {method: dropout, p: 0.2, model: &own {factory: "own.py:make"}}
  own-dropconnect: {method: dropconnect, p: 0.2, model: *own}
  own-ensemble: {method: ensemble, model: *own}
  own-bayesian: {method: bayesian, model: *own}
  own-evidential: {method: evidential, model: *own}
  own-batchensemble: {method: batchensemble, model: *own}
  own-vbll: {method: vbll, model: *own}
