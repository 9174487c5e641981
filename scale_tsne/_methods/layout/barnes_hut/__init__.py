"""One gradient step: the tree, the two forces, and the threads that share them."""
