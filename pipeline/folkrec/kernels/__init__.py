"""Arrays in, arrays out. Nothing here knows of Dask or Zarr."""
