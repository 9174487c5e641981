"""One gradient step: the tree, the two forces, and the threads that share them.

Repulsion walks a k-d tree with leaves of 16 points, which is built anew every ten steps or sooner.
Far nodes are interpolated from a small grid, nearer ones act through their moments, and adjacent
leaves act point by point.

Attraction is bound by memory, so an entry of P packs its column and weight into 32 bits.
"""
