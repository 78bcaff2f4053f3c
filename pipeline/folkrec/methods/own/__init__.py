"""Methods that come from outside: a class with `fit` and `score` on SciPy arrays, which knows nothing of stages.

`data` is what it is given, `adapter` makes a `Method` of it, and `state` stores what it has learnt.
"""
