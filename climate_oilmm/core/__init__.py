"""The mathematics, on plain arrays: no xarray and no geography."""
