"""Methods that suggest tags for a user and an item: the `suggester`, and the `baselines` that it is held against."""
