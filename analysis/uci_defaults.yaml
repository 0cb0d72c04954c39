# The nine UCI benchmarks on their standard splits, with the defaults that a table of your own gets. Nothing is searched.
name: uci-defaults
data:
  - {kind: uci, name: boston, transform: auto}
  - {kind: uci, name: concrete, transform: auto}
  - {kind: uci, name: energy, transform: auto}
  - {kind: uci, name: kin8nm, transform: auto}
  - {kind: uci, name: naval, transform: auto}
  - {kind: uci, name: power, transform: auto}
  - {kind: uci, name: protein, transform: auto}
  - {kind: uci, name: wine, transform: auto}
  - {kind: uci, name: yacht, transform: auto}
model: {kind: tabular}
methods: [ensemble]
