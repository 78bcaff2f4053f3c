"""What an engineer would write instead of `folkrec run`: python als_script.py INPUT SEPARATOR OUTPUT.csv"""

import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as implicit advises; its own threads use every core

import numpy as np
import pandas as pd
import scipy.sparse
from implicit.als import AlternatingLeastSquares

source, separator, target = sys.argv[1:]
rows = pd.read_csv(source, sep=separator, usecols=[0, 1], dtype=str)
(user, user_ids), (item, item_ids) = (pd.factorize(rows[column]) for column in rows)
posts = scipy.sparse.csr_matrix((np.ones(len(rows), np.float32), (user, item)))
posts.data[:] = 1
model = AlternatingLeastSquares(factors=128, iterations=15, random_state=0)
model.fit(posts, show_progress=False)
items, scores = model.recommend(np.arange(len(user_ids)), posts, N=10)
lists = {"user": user_ids.repeat(10), "item": item_ids[items.ravel()], "score": scores.ravel()}
pd.DataFrame(lists).to_csv(target, index=False)
