"""Hindcasts, the usual baselines, and scores of one against the other."""
