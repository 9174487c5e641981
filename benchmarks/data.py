"""Data sets for the benchmarks. Each is (values, labels)."""

import gzip
from pathlib import Path

import numpy as np

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def load(name: str) -> tuple[np.ndarray, np.ndarray]:
    """`fashion`; `atlas` or `branches` with a number of cells, as in atlas100k; an .npz with X and
    y; or an h5ad.
    """
    if name == "fashion":
        return fashion()
    if name.startswith("atlas"):
        return atlas(cell_count(name.removeprefix("atlas")))
    if name.startswith("branches"):
        return branches(cell_count(name.removeprefix("branches")), 0)
    if name.endswith(".npz"):
        with np.load(name) as arrays:
            return arrays["X"], arrays["y"]
    return from_h5ad(name)


def cell_count(text: str) -> int:
    return int(float(text.replace("k", "e3").replace("m", "e6")))


def fashion() -> tuple[np.ndarray, np.ndarray]:
    """50 PCs of the 70,000 Fashion-MNIST images (Xiao et al. 2017)."""
    images, labels = [], []
    for part in ("train", "t10k"):
        images.append(gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:])
        labels.append(gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:])
    from sklearn.decomposition import PCA

    pixels = np.frombuffer(b"".join(images), np.uint8).reshape(-1, 784) / np.float32(255)
    return PCA(50, svd_solver="covariance_eigh").fit_transform(pixels), np.frombuffer(
        b"".join(labels), np.uint8
    )


def atlas(n: int, block: int = 0, width: int = 50) -> tuple[np.ndarray, np.ndarray]:
    """Simulated PCs: 48 cell types of very unequal size in 8 lineages.

    Each type has 6 gradients, and all have noise.

    Another `block` draws other cells of the same types.
    """
    shape, falling = np.random.default_rng(1), (1 + np.arange(50) / 3) ** -0.5
    centres = (
        np.tile(shape.normal(size=(8, 50)), (6, 1)) * 8 + shape.normal(size=(48, 50)) * 3
    ) * falling
    gradients = shape.normal(size=(48, 6, 50)) * falling * np.geomspace(2, 0.7, 6)[:, None]
    rng, sizes = np.random.default_rng([2, block]), np.geomspace(100, 1, 48)
    labels = rng.choice(48, n, p=sizes / sizes.sum())
    # Fewer columns would let the types overlap, so they lie farther apart then.
    centres, gradients = centres[:, :width] * (50 / width) ** 0.75, gradients[:, :, :width]
    values = rng.standard_normal((n, width), np.float32)
    for kind in range(48):
        members = np.flatnonzero(labels == kind)
        values[members] += centres[kind] + rng.normal(size=(len(members), 6)) @ gradients[kind]
    return values, labels


def branches(n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A connected tree of 15 straight branches in 30 dimensions, with noise."""
    rng, ends = np.random.default_rng(seed), np.zeros((16, 30))
    for end, direction in enumerate(rng.normal(size=(15, 30)), 1):
        ends[end] = ends[end // 2] + 100 * direction / np.linalg.norm(direction)
    end = 1 + rng.integers(15, size=n)
    along = ends[end // 2] + rng.random((n, 1)) * (ends[end] - ends[end // 2])
    return along.astype(np.float32) + rng.standard_normal((n, 30), np.float32), end


def from_h5ad(path: str) -> tuple[np.ndarray, np.ndarray]:
    """X if it is narrow, or else 50 PCs of its counts.

    Labels are obs["label"], or else 10 k-means clusters.
    """
    import scanpy as sc
    from sklearn.cluster import KMeans

    adata = sc.read_h5ad(path)
    values = adata.X
    if adata.n_vars > 50:
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
        sc.pp.highly_variable_genes(adata, n_top_genes=2000)
        sc.pp.pca(adata, n_comps=50)
        values = adata.obsm["X_pca"]
    labels = (
        adata.obs["label"].factorize()[0]
        if "label" in adata.obs
        else KMeans(10, random_state=0).fit_predict(values)
    )
    return np.ascontiguousarray(values, np.float32), labels
