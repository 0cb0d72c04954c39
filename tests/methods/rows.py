import numpy as np
import pandas as pd

import uqjobs


def assert_rows_stand_alone(results):
    """Predict one row at three positions, two of them in a later chunk, and alone. Returns that prediction."""
    rows = pd.DataFrame(np.random.default_rng(1).normal(size=(200, 2)), columns=["a", "b"])
    rows.iloc[[150, 199]] = rows.iloc[3].to_numpy()
    alone = uqjobs.predict(results, rows.iloc[[3]])
    among = uqjobs.predict(results, rows).iloc[[3, 150, 199]]
    np.testing.assert_allclose(among, np.repeat(alone.to_numpy(), 3, 0), rtol=1e-4, atol=1e-6)
    return alone.iloc[0]
