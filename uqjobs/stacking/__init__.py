"""From a function of one model to a program for many. It knows nothing of sweeps."""
