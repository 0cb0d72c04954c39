"""The base networks that methods build on."""
