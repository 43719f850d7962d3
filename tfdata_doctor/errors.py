"""The errors that a user can cause and mend."""


class TfdataDoctorError(Exception):
    """Base of every expected error. The message names the cause, then the remedy."""


class Refused(Exception):
    """A change is unsafe or impossible. The message says why, as a clause."""
