"""The trainers, which turn runs into fitted models, and the checks of users' code."""
