"""The exceptions that tell the engine how a step ended. NotImplementedError declines a case."""


class WrongResultError(Exception):
    """A provider's result cannot even be compared with the reference's."""


class ProviderError(Exception):
    """A provider failed, and the message says all that a traceback would."""
