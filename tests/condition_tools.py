"""Small studies of donors in two conditions, whose true differences are known."""

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

N_GENES = 40
RAISED = ["g0", "g1", "g2"]  # in the treated B cells alone, fourfold


def cells_of(n_donors=4, seed=0):
    """Each donor gives both conditions. Only two samples have enough rare cells."""
    rng = np.random.default_rng(seed)
    parts = []
    for donor in range(n_donors):
        for condition in ("treated", "control"):
            n_t_cells = rng.integers(55, 65) if condition == "treated" else rng.integers(25, 35)
            sizes = {"B": rng.integers(25, 35), "T": n_t_cells, "rare": 12 if donor == 0 else 2}
            types = np.repeat(list(sizes), list(sizes.values()))
            labels = {"sample": f"d{donor}_{condition}", "donor": f"d{donor}"}
            parts.append(pd.DataFrame({"type": types, "condition": condition, **labels}))
    obs = pd.concat(parts).sample(frac=1, random_state=seed).reset_index(drop=True)
    return obs.set_axis(obs.index.astype(str)).astype("category")


def counts_study(n_donors=4, seed=0):
    obs = cells_of(n_donors, seed)
    rng = np.random.default_rng(seed)
    means = rng.uniform(0.5, 3, N_GENES) * rng.lognormal(0, 0.3, (n_donors, N_GENES))
    means = means[obs["donor"].cat.codes]
    means *= rng.lognormal(0, 0.1, (2 * n_donors, N_GENES))[obs["sample"].cat.codes]
    means[((obs["type"] == "B") & (obs["condition"] == "treated")).to_numpy(), :3] *= 4
    means[:, -1] = 0.001  # too few counts to test
    var = pd.DataFrame(index=[f"g{number}" for number in range(N_GENES)])
    return ad.AnnData(sp.csr_matrix(rng.poisson(means).astype(np.float32)), obs, var)


def cytometry_study(n_donors=4, seed=0):
    """pS6 was left out of the map, and rises by 2 in the treated B cells."""
    obs = cells_of(n_donors, seed)
    rng = np.random.default_rng(seed)
    values = rng.normal(2, 0.5, (len(obs), 4))
    values += rng.normal(0, 0.3, (n_donors, 4))[obs["donor"].cat.codes]
    values[:, 3] += 2 * ((obs["type"] == "B") & (obs["condition"] == "treated")).to_numpy()
    values = values.astype(np.float32)
    uns = {"arcsinh": {"cofactor": 5.0}, "markers_in_obs": ["pS6"]}
    var = pd.DataFrame(index=["CD3", "CD20", "CD45"])
    return ad.AnnData(values[:, :3].copy(), obs.assign(pS6=values[:, 3]), var, uns=uns)


def by_pydeseq2(adata, formula, contrast, by=("donor", "condition")):
    """What an analyst does by hand, with scanpy's sums."""
    import scanpy as sc
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    bulk = sc.get.aggregate(adata, list(by), "sum")
    counts = pd.DataFrame(bulk.layers["sum"].astype(int), bulk.obs_names, bulk.var_names)
    counts = counts.loc[:, counts.sum() >= 10]
    model = DeseqDataSet(counts=counts, metadata=bulk.obs, design=formula, n_cpus=1, quiet=True)
    model.deseq2()
    tests = DeseqStats(model, contrast, n_cpus=1, quiet=True)
    tests.summary()
    return tests.results_df
