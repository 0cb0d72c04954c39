"""Planning knows the kind of each input, as a worker will encode it."""

import numpy as np
import pandas as pd


def test_each_kind_of_feature_has_its_span(load, plant):
    table = plant.assign(
        count=plant["count"].mask(np.arange(60) % 3 == 0),
        line=np.tile(["a", "b"], 30),
        day=pd.Series(pd.date_range("2014-05-01", periods=60)).mask(np.arange(60) % 4 == 1),
    )
    data = load(table, features=["temp", "pressure", "count", "site", "line", "day"], dates="day")
    spans = ("number", 3), ("other", 1), ("category", 3), ("category", 2), ("number", 1), ("other", 3)
    assert set(data.layouts) == {spans}
    x = data.problem().train.x
    assert (x[:, 4:7].sum(1) == 1).all() and (x[:, 7:9].sum(1) == 1).all() and set(x[:, [3, 12]].flat) == {0, 1}


def test_the_layout_follows_each_splits_training_rows(load, plant):
    plant.loc[0, "site"], plant.loc[1, "temp"] = "rare", np.nan
    data = load(plant.assign(once=np.where(np.arange(60) == 2, 1.5, np.nan)), splits=12, test=0.3)
    assert len(set(data.layouts)) > 2
    for split, layout in enumerate(data.layouts):
        problem = data.problem(split)
        assert problem.layout == layout and sum(span.width for span in layout) == problem.train.x.shape[1]


def test_cubic_has_only_numbers(load):
    data = load(kind="cubic", powers=[1, 2, 3])
    assert data.layouts == (data.problem().layout,) == ((("number", 3),),)
