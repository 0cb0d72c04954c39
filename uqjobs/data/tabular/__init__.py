"""From a file or a DataFrame, as people really save them, to typed columns."""
