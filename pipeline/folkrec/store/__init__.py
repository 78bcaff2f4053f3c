"""The Zarr store. Only this package knows Zarr, and `schema` declares every array."""
