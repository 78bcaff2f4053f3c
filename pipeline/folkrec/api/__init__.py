"""The verbs that do heavy work: they turn options into stages, and have a pipeline run those."""
