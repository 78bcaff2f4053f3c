"""`serve`: a store or a site over HTTP."""
