"""The default method: tag-aware diffusion signals, combined by a ranker that is fitted on held-out posts.

`graph` weights and caps the edges, `signals` walks them to find and describe candidates, and `ranker` scores those.
"""
