"""Splits, metrics, comparison and the report. Each split is a store of its own, run through the usual stages."""
