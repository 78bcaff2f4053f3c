"""The failures that folkrec expects. Each message gives the cause and the remedy."""


class FolkrecError(Exception):
    """A job that could not be done."""

    exit_status = 1


class InputError(FolkrecError):
    """Wrong usage, or input that cannot be read as it is."""

    exit_status = 2


class DamagedStoreError(FolkrecError):
    """A part of a store is missing, or is not what was committed."""
