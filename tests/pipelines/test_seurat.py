"""RunScaleTSNE, run by R on objects that SeuratObject made."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scale_tsne

FUNCTION = Path(__file__).resolve().parents[2] / "workflows" / "R" / "scale_tsne.R"
pytestmark = pytest.mark.slow
# 400 cells of four types, with names that a CSV would spoil.
OBJECT = r"""
skip <- function(reason) { cat("skip:", reason); quit() }
if (!requireNamespace("SeuratObject", quietly = TRUE)) skip("R lacks the package SeuratObject")
suppressPackageStartupMessages(library(SeuratObject))
source(commandArgs(TRUE)[1])
set.seed(0)
cells <- c(
  "007", "7", "1e3", "NA", "a,b", "say \"x\"", "it's", "=1+1", " padded ", "\u7d30\u80de", 1001:1390
)
types <- rep(1:4, 100)
counts <- as.sparse(matrix(rpois(20 * 400, 2), 20, dimnames = list(paste0("gene", 1:20), cells)))
object <- CreateSeuratObject(counts, assay = "SCT", names.delim = "@")
object$type <- types
pcs <- matrix(rnorm(4 * 60, sd = 8), 4)[types, ] + rnorm(400 * 60)
dimnames(pcs) <- list(cells, paste0("PC_", 1:60))
object[["pca"]] <- CreateDimReducObject(pcs, key = "PC_", assay = "SCT")
options(warn = 2)
"""


@pytest.fixture
def r(engine, tmp_path):
    rscript = engine("Rscript")

    def run(script):
        (tmp_path / "test.R").write_text(OBJECT + script)
        if reason := rscript("--vanilla", "test.R", FUNCTION).partition("skip: ")[2]:
            pytest.skip(reason)

    return run


def test_each_cell_gets_the_place_and_the_cluster_that_python_gives_it(r, tmp_path):
    r(r"""
    result <- RunScaleTSNE(object, perplexity = 20)
    stopifnot(
      validObject(result), identical(colnames(result), cells),
      identical(result[["pca"]], object[["pca"]]),
      is(result[["tsne"]], "DimReduc"), DefaultAssay(result[["tsne"]]) == "SCT",
      identical(dimnames(Embeddings(result, "tsne")), list(cells, c("tSNE_1", "tSNE_2"))),
      is.factor(result$leiden), identical(Idents(result), result$leiden),
      length(list.files(tempdir())) == 0
    )
    writeBin(as.vector(t(pcs)), "pcs.bin")
    write.csv(
      data.frame(Embeddings(result, "tsne"), leiden = result$leiden), "result.csv",
      row.names = FALSE
    )
    """)
    result = pd.read_csv(tmp_path / "result.csv", dtype={"leiden": str})
    cells = AnnData(np.fromfile(tmp_path / "pcs.bin").reshape(400, 60).astype(np.float32))
    scale_tsne.pp.neighbors(cells, use_rep="X")
    scale_tsne.tl.leiden(cells)
    scale_tsne.tl.tsne(cells, use_rep="X", perplexity=20)
    np.testing.assert_allclose(result[["tSNE_1", "tSNE_2"]], cells.obsm["X_tsne"], rtol=1e-5)
    assert list(result["leiden"]) == list(cells.obs["leiden"])


def test_another_reduction_of_some_cells_with_options(r):
    r(r"""
    if (packageVersion("SeuratObject") < "5") {
      skip("before SeuratObject 5, a reduction has all the cells")
    }
    some <- cells[-(11:60)]
    noise <- matrix(rnorm(350 * 2, sd = 1000), 350)
    values <- cbind(noise, pcs[some, 1:8])
    colnames(values) <- paste0("part_", 1:10)
    object[["part"]] <- CreateDimReducObject(values, key = "part_", assay = "SCT")
    object$group_0.1 <- "old"
    invisible(file.symlink(Sys.which("scale-tsne"), "the lab's command"))
    options(OutDec = ",", warn = 0)
    result <- RunScaleTSNE(
      object, "part", dims = 3:10, resolution = c(0.1, 2), n_components = 3, perplexity = c(10, 30),
      reduction.name = "map", reduction.key = "map_", cluster.name = "group",
      command = "./the lab's command"
    )
    places <- Embeddings(result, "map")
    nearest <- apply(as.matrix(dist(places)) + diag(Inf, 350), 1, which.min)
    kept <- types[-(11:60)]
    stopifnot(
      identical(dimnames(places), list(some, paste0("map_", 1:3))), all(kept[nearest] == kept),
      identical(unname(which(is.na(result$group_0.1))), 11:60),
      nlevels(result$group_0.1) == 4, sum(table(result$group_0.1, types) > 0) == 4,
      nlevels(result$group_2) > 4,
      identical(levels(result$group_2), as.character(seq_len(nlevels(result$group_2)) - 1))
    )
    """)


def test_warnings_and_errors_reach_r(r):
    r(r"""
    fails <- function(call, text) {
      said <- tryCatch({ call; "nothing" }, error = conditionMessage)
      if (!grepl(text, said, fixed = TRUE)) stop("expected ", text, ", and got ", said)
    }
    fails(RunScaleTSNE(pcs), "must be a Seurat object")
    fails(RunScaleTSNE(object, "harmony"), "name one that it has: pca")
    fails(RunScaleTSNE(object, dims = 1:61), "two or more of 1:60")
    fails(RunScaleTSNE(object, dims = 30), "two or more of 1:60")
    fails(RunScaleTSNE(object, reduction.name = "pca"), "would replace the reduction")
    fails(RunScaleTSNE(object, command = "./absent"), "Cannot find ./absent")
    fails(RunScaleTSNE(object, "pca", NULL, 1, 50), "Name each option")
    fails(RunScaleTSNE(object, perplexty = 5), "--perplexity")

    said <- NULL
    result <- withCallingHandlers(
      RunScaleTSNE(object, resolution = NULL, perplexity = 300),
      warning = function(warning) {
        said <<- conditionMessage(warning)
        invokeRestart("muffleWarning")
      }
    )
    stopifnot(
      isTRUE(grepl("perplexity", said, ignore.case = TRUE)), "tsne" %in% Reductions(result),
      identical(result[[]], object[[]]), identical(Idents(result), Idents(object))
    )
    """)


def test_r_reads_the_compressed_counts_of_a_saved_study(r, tmp_path):
    cells = scale_tsne.datasets.simulated_counts(2000, 500)
    scale_tsne.write(tmp_path / "study.h5ad", cells)
    assert cells.X.nnz > 2**16  # so that there are several chunks
    r(r"""
    if (!requireNamespace("hdf5r", quietly = TRUE)) skip("R lacks the package hdf5r")
    X <- hdf5r::H5File$new("study.h5ad", "r")[["X"]]
    stopifnot(X[["data"]]$get_storage_size() < 2 * X[["data"]]$dims)
    counts <- Matrix::sparseMatrix(
      i = X[["indices"]][], p = X[["indptr"]][], x = X[["data"]][], index1 = FALSE,
      dims = rev(hdf5r::h5attr(X, "shape"))
    )
    write.table(t(as.matrix(counts)), "counts.txt", row.names = FALSE, col.names = FALSE)
    """)
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "counts.txt"), cells.X.toarray())
