"""The quantiles and intervals that every run is scored on. No torch."""

# Central intervals in percent, each with the columns of its two ends.
INTERVALS = {50: ("q250", "q750"), 90: ("q050", "q950"), 95: ("q025", "q975")}
QUANTILES = {"q025": 0.025, "q050": 0.05, "q250": 0.25, "q500": 0.5, "q750": 0.75, "q950": 0.95, "q975": 0.975}
