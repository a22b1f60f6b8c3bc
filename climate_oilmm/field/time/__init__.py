"""Times in any calendar, as numbered steps from an origin."""
