#' Add a t-SNE map and Leiden clusters to a Seurat object
#'
#' Runs the `scale-tsne` command on one of the object's reductions. Only its numbers leave R, so the cells can have any
#' names. It needs no R package but SeuratObject.
#'
#' @param object A Seurat object.
#' @param reduction The reduction to map and cluster, such as "pca" or "harmony".
#' @param dims Which of its dimensions to use. By default all.
#' @param resolution The Leiden resolution, or several. NULL makes no clusters.
#' @param ... Options of `scale-tsne embed` under their Python names, such as `perplexity = c(30, 300)`,
#'   `n_components = 3`, `threads = 8` or `memory = "16GB"`.
#' @param reduction.name,reduction.key The name and the key of the new reduction.
#' @param cluster.name The column of the metadata for the clusters. With several resolutions each is added to it, as in
#'   leiden_0.5.
#' @param command The path of `scale-tsne`, if it is not on the PATH.
#' @param verbose Whether the command prints its progress. Otherwise what it has to say becomes an R warning or error.
#' @return The object with the map and the clusters. As after FindClusters, the last clusters are its identities.
#'   Cells that the reduction lacks are in no cluster.
#' @examples
#' source("workflows/R/scale_tsne.R")
#' pbmc <- RunScaleTSNE(pbmc, dims = 1:30, resolution = 0.5)
RunScaleTSNE <- function(object, reduction = "pca", dims = NULL, resolution = 1, ...,
                         reduction.name = "tsne", reduction.key = "tSNE_", cluster.name = "leiden",
                         command = "scale-tsne", verbose = FALSE) {
  if (!inherits(object, "Seurat")) {
    stop("`object` must be a Seurat object.", call. = FALSE)
  }
  known <- SeuratObject::Reductions(object)
  if (length(reduction) != 1 || !reduction %in% known) {
    stop("The object has no reduction ", deparse(reduction), ". Run RunPCA, or name one that it has: ",
         if (length(known)) toString(known) else "none", ".", call. = FALSE)
  }
  if (identical(reduction.name, reduction)) {
    stop("The map would replace the reduction that it is made from. Choose another `reduction.name`.", call. = FALSE)
  }
  values <- SeuratObject::Embeddings(object[[reduction]])
  if (!is.null(dims)) {
    if (!is.numeric(dims) || length(dims) < 2 || !all(dims %in% seq_len(ncol(values)))) {
      stop("`dims` must be two or more of 1:", ncol(values), ", the dimensions of \"", reduction, "\".", call. = FALSE)
    }
    values <- values[, dims, drop = FALSE]
  }
  program <- Sys.which(path.expand(command))
  if (!nzchar(program)) {
    stop("Cannot find ", command, ". Install scale_tsne, and pass the path of its command as `command`.", call. = FALSE)
  }
  flags <- .scale_tsne_flags(list(leiden = resolution, quiet = !verbose, ...))

  folder <- tempfile("scale_tsne")
  dir.create(folder)
  on.exit(unlink(folder, recursive = TRUE))
  input <- file.path(folder, "reduction.npy")
  output <- file.path(folder, "map.csv")
  .scale_tsne_write_npy(values, input)
  .scale_tsne_run(program, c("embed", input, "--use-rep=X", "--output", output, flags), verbose)

  result <- utils::read.csv(output, check.names = FALSE)
  places <- as.matrix(result[startsWith(names(result), "tSNE_")])
  if (nrow(places) != nrow(values) || ncol(places) == 0) {
    stop("scale-tsne gave no map of all the cells. Leave out options that pick cells or rename the map.", call. = FALSE)
  }
  dimnames(places) <- list(rownames(values), paste0(reduction.key, seq_len(ncol(places))))
  object[[reduction.name]] <- SeuratObject::CreateDimReducObject(
    embeddings = places, key = reduction.key, assay = SeuratObject::DefaultAssay(object[[reduction]])
  )
  rows <- match(colnames(object), rownames(values))
  for (column in names(result)[startsWith(names(result), "leiden")]) {
    clusters <- stats::setNames(factor(result[[column]])[rows], colnames(object))
    object[[paste0(cluster.name, sub("^leiden", "", column))]] <- clusters
    SeuratObject::Idents(object) <- clusters
  }
  object
}

# list(n_pcs = 20, quiet = TRUE) gives "--n-pcs=20" and "--quiet". NULL and FALSE give nothing.
.scale_tsne_flags <- function(options) {
  if (!all(nzchar(names(options)))) {
    stop("Name each option, as in perplexity = 50.", call. = FALSE)
  }
  flag <- function(name, value) {
    name <- paste0("--", gsub("[_.]", "-", name))
    if (is.null(value) || is.logical(value)) {
      return(if (isTRUE(value)) name)
    }
    texts <- vapply(value, format, "", scientific = FALSE, digits = 15, decimal.mark = ".")
    paste0(name, "=", paste(texts, collapse = ","))
  }
  unlist(Map(flag, names(options), options), use.names = FALSE)
}

# NumPy's format 1.0, of single precision, in R's order of columns.
.scale_tsne_write_npy <- function(values, path) {
  header <- sprintf("{'descr': '<f4', 'fortran_order': True, 'shape': (%d, %d)}", nrow(values), ncol(values))
  header <- sprintf("%-117s\n", header) # so that the numbers start at byte 128
  connection <- file(path, "wb")
  on.exit(close(connection))
  writeBin(c(as.raw(0x93), charToRaw("NUMPY"), as.raw(c(1, 0, nchar(header), 0)), charToRaw(header)), connection)
  for (column in seq_len(ncol(values))) {
    writeBin(as.double(values[, column]), connection, size = 4, endian = "little")
  }
}

.scale_tsne_run <- function(program, words, verbose) {
  if (verbose) {
    status <- system2(program, shQuote(words))
    said <- "Its message is above."
  } else {
    said <- suppressWarnings(system2(program, shQuote(words), stdout = TRUE, stderr = TRUE))
    status <- if (is.null(attr(said, "status"))) 0 else attr(said, "status")
  }
  if (status != 0) {
    stop("scale-tsne ended with status ", status, ". ", paste(said, collapse = "\n"), call. = FALSE)
  }
  if (!verbose && length(said)) {
    warning(paste(said, collapse = "\n"), call. = FALSE)
  }
}
