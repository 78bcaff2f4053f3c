"""Tag-weighted diffusion (Wu and Zhang 2010), and its unweighted baseline, ProbS (Zhou et al. 2007).

The scores are R = W · diag(1 / item posts) · Aᵀ · S, where the shares S are W with each row scaled to sum to one.
"""
