"""Row blocks of any matrix, in memory or on disk."""
