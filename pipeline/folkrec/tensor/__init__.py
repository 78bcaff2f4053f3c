"""From rows to the stored tensor, and reading it back.

`encode` normalises a reader's batches into sorted runs, `merge` joins their dictionaries and rows, `building`
filters and stores the result, and `stored` reads it.
"""
