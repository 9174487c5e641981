"""A label on the data lies among many of its cells, and few of any other."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from scale_tsne import pl
from scale_tsne._display.pictures import label_places as placing
from scale_tsne._display.pictures.colors import read_categories
from scale_tsne._display.pictures.places import Places


def blob(rng, n, x, y, spread=2.0):
    return rng.normal((x, y), spread, (n, 2))


def arc(rng, n, turn):
    angles, radii = rng.uniform(0, turn * 2 * np.pi, n), rng.normal(30, 1.5, n)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])


def grid(rng):
    return [blob(rng, 60, x, y, 1) for x in range(-35, 36, 10) for y in range(-35, 36, 10)]


# The cells that the label belongs on, the type's other cells, and those of another type.
MAPS = {
    "between islands": lambda rng: (
        [blob(rng, 1000, -30, -30), blob(rng, 1000, 30, 30)],
        [blob(rng, 10, 0, 0)],
        [blob(rng, 300, 0, 5)],
    ),
    "ring": lambda rng: ([arc(rng, 2000, 1)], [blob(rng, 20, 0, 0)], [blob(rng, 900, 0, 0, 5)]),
    "crescent": lambda rng: (
        [arc(rng, 2000, 0.6)],
        [blob(rng, 20, 0, 15)],
        [blob(rng, 50, 0, 12)],
    ),
    "mostly spread thinly over others": lambda rng: (
        [blob(rng, 300, 45, 0)],
        [rng.uniform(-30, 30, (700, 2))],
        [rng.uniform(-30, 30, (9000, 2))],
    ),
    "many islands": lambda rng: (grid(rng), [blob(rng, 4, 0, 0, 0.5)], [blob(rng, 50, 50, 0)]),
    "one large island and small tight ones": lambda rng: (
        [blob(rng, 3000, 30, 0, 6)],
        [blob(rng, 150, -30, y, 0.1) for y in (-20, 0, 20)],
        [blob(rng, 50, 0, 30)],
    ),
    "mostly hidden in a larger type": lambda rng: (
        [blob(rng, 400, 30, 0, 3)],
        [blob(rng, 600, -30, 0, 3)],
        [blob(rng, 9000, -30, 0, 3)],
    ),
    "most without a place": lambda rng: (
        [blob(rng, 40, 30, 0)],
        [np.full((3000, 2), np.nan), blob(rng, 2, 0, 0)],
        [blob(rng, 500, 0, 0)],
    ),
    "three cells": lambda rng: ([blob(rng, 2, 30, 0, 0.3)], [[[0, 0]]], [blob(rng, 50, -20, 0)]),
}


def mapped(own, others):
    kinds = pd.Categorical(np.repeat(["own", "other"], [len(own), len(others)]), ["own", "other"])
    obs = pd.DataFrame({"kind": kinds}, index=np.arange(len(kinds)).astype(str))
    return ad.AnnData(obs=obs, obsm={"X_tsne": np.vstack([own, others])})


def places_of(adata):
    return placing.label_places(Places(adata), read_categories(adata, "kind", "color"))


@pytest.mark.parametrize("sample", [100_000, 1500])
@pytest.mark.parametrize("name", MAPS)
def test_it_lies_on_the_main_cells(name, sample, monkeypatch):
    monkeypatch.setattr(placing, "_SAMPLE", sample)
    for seed in range(2):
        main, strays, others = map(np.vstack, MAPS[name](np.random.default_rng(seed)))
        place = places_of(mapped(np.vstack([strays, main]), others))[0]
        assert (main == place).all(axis=1).any()


def test_each_of_two_types_that_overlap_is_named_on_its_own_side():
    rng = np.random.default_rng(0)
    adata = mapped(blob(rng, 2000, -2, 0, 4), blob(rng, 2000, 2, 0, 4))
    axes = pl.tsne(adata, "kind", legend_loc="on data", show=False)
    found = {text.get_text(): text.get_position() for text in axes.texts}
    plt.close("all")
    assert -8 < found["own"][0] < -2 and 2 < found["other"][0] < 8


def test_cells_that_all_coincide():
    places = places_of(mapped(np.ones((1, 2)), np.ones((500, 2))))
    assert [place.tolist() for place in places.values()] == [[1, 1], [1, 1]]
