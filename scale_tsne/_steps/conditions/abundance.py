"""Each sample's share of each group, and whether the shares differ between conditions."""

import numpy as np
import pandas as pd

from scale_tsne._methods.conditions.t_tests import t_tests
from scale_tsne._study.conditions.abundance import Abundance
from scale_tsne._study.conditions.census import Census


def abundance_in(census: Census) -> Abundance:
    """The shares are of a sample's cells that are in a group."""
    design, sizes = census.design, census.sizes
    totals = sizes.sum(axis=0)
    shares = sizes / np.where(totals > 0, totals, np.nan)

    samples = design.samples.drop(columns="n_cells")
    of_groups = [
        samples.assign(group=group, n_cells=own_sizes, share=own_shares)
        for group, own_sizes, own_shares in zip(census.groups, sizes, shares, strict=True)
    ]
    tests = [_tests(census, condition, shares, totals) for condition in design.conditions]
    return Abundance(pd.concat(of_groups, ignore_index=True), pd.concat(tests, ignore_index=True))


def _tests(census: Census, condition: str, shares: np.ndarray, totals: np.ndarray) -> pd.DataFrame:
    design = census.design
    table = pd.DataFrame({"group": census.groups})
    contrast = design.contrast(condition, totals)
    compared = shares.T[contrast.samples]
    table["share"] = compared[contrast.is_treated].mean(axis=0)
    table["reference_share"] = compared[~contrast.is_treated].mean(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):  # one side may lack a group
        table["log2_fold_change"] = np.log2(table["share"] / table["reference_share"])
    # This evens out the variances, and unlike a logit it leaves a zero the same in every sample.
    tests = t_tests(np.arcsin(np.sqrt(compared)), contrast)
    table = table.join(tests.drop(columns="difference"))
    return table.assign(condition=condition, reference=design.reference, n_samples=len(compared))
