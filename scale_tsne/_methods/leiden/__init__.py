"""Clusters of a graph, by the Leiden algorithm."""
