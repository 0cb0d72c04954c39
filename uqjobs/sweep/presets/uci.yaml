# The nine UCI benchmarks on their standard splits, with one search space for all. Validation rows choose among the
# settings on each split, and the chosen network is then refitted on them too.
name: uci
seeds: 1
data:
  - {kind: uci, name: boston, validation: 0.2}
  - {kind: uci, name: concrete, validation: 0.2}
  - {kind: uci, name: energy, validation: 0.2}
  - {kind: uci, name: kin8nm, validation: 0.2}
  - {kind: uci, name: naval, validation: 0.2}
  - {kind: uci, name: power, validation: 0.2}
  - {kind: uci, name: protein, validation: 0.2, model: {hidden: [100]}}
  - {kind: uci, name: wine, validation: 0.2}
  - {kind: uci, name: yacht, validation: 0.2}
model: {hidden: [50]}
train: {batch_size: 64, lr: 2e-2, evaluations: 30, early_evaluations: 0, refit: true}
methods:
  # Small or noisy tables overfit early, so what matters is how hard the weights are held back.
  regularised:
    method: ensemble
    members: 8
    head: student_t
    train: {steps: 6000, weight_decay: {grid: [1e-4, 1e-3, 1e-2, 3e-2]}}
  # Large or precise tables go on improving, so this budget grows with the rows.
  long:
    method: ensemble
    members: 8
    head: student_t
    model: {activation: {grid: [relu, silu]}}
    train: {epochs: 250, lr: 7e-3, weight_decay: 1e-5}
