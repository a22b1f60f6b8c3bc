"""Quality control: input checks, gross errors and outliers."""
