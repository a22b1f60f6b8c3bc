"""Breaks: steps in what its neighbours leave unexplained of a station."""
