"""The exception that withholds an adjustment."""


class AdjustmentNotApplicableError(Exception):
    """The adjustment cannot be computed or failed a check. The message is shown to the user."""
