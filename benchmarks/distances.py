"""What `distance_weight` gains and costs: python benchmarks/distances.py 0.3 fashion atlas60k

The scores are means of three seeds, and each time is the shortest of those runs.
"""

import sys
import time

import data
import pandas as pd
from peers import embed
from scores import Scorer
from sklearn.decomposition import PCA


def compare(name: str, weight: float) -> str:
    values, labels = data.load(name)
    score, runs = Scorer(values, labels, with_kl=False), []
    for seed in range(3):
        for each in (0, weight):
            options, began = (
                {"distance_weight": each, "random_state": seed, "progress": False},
                time.perf_counter(),
            )
            places = embed("scale_tsne", values, options)
            runs.append({"weight": each, "seconds": time.perf_counter() - began, **score(places)})
    table = (
        pd.DataFrame(runs).groupby("weight").agg({"knn": "mean", "cpd": "mean", "seconds": "min"})
    )
    (_, plain), (_, pulled), of_pcs = *table.iterrows(), score(PCA(2).fit_transform(values))["cpd"]
    return (
        f"| {name} | {plain.knn:.3f} / {pulled.knn:.3f} | {plain.cpd:.3f} / {pulled.cpd:.3f} "
        f"| {of_pcs:.3f} | {pulled.seconds / plain.seconds:.2f} |"
    )


if __name__ == "__main__":
    for name in sys.argv[2:]:
        print(compare(name, float(sys.argv[1])), flush=True)
