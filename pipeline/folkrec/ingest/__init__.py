"""From files and tables to ids and tensor blocks.

Each format has a `reader.Reader`. Everything after that is written once: `encode` normalises rows and makes
sorted runs, `merge` joins their dictionaries and rows, and `tensor` filters and stores the result.
"""
