"""The small values that every layer shares, one subject to a module. Nothing here reads a store."""
