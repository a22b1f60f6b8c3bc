"""Marginal transforms, which take each variable to the normal scores that the model runs on."""
