"""Input and output: which matrix, its row blocks, readers, counts to PCs, saving."""
