"""TRPR (Ifada and Nayak 2014) and its tensor baselines: decompose, search the reconstruction, rank."""
