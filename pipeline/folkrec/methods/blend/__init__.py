"""The default method: tag-aware diffusion signals, combined by a ranker that is fitted on held-out posts.

What it knows is declared in three lists: `sources` find candidates, and `signals` and `traits` describe them.
`building` makes the `graph` that a `walker` follows, `training` fits the `ranker`, and `reasons` explain a score.
"""
