"""The Zarr store. It is read through a `snapshot` and changed through a `writer`, and only this package knows Zarr."""
