"""The quantiles, intervals and sets of test rows that every run is scored on. No torch."""

# Central intervals in percent, each with the columns of its two ends.
INTERVALS = {50: ("q250", "q750"), 90: ("q050", "q950"), 95: ("q025", "q975")}
QUANTILES = {"q025": 0.025, "q050": 0.05, "q250": 0.25, "q500": 0.5, "q750": 0.75, "q950": 0.95, "q975": 0.975}

# The unshifted and the shifted test rows. The region "" is all of them.
REGIONS = ("in", "ood")


def in_region(metric: str, region: str) -> str:
    """The metric's column for those rows."""
    return f"{metric}_{region}" if region else metric
