"""A site: finished stores, a pointer to the current one, and a journal of what has happened since."""
