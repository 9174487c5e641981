"""From raw counts to PCs, block by block."""
