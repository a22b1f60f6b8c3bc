"""From observations to the distribution of the field that is given them."""
