"""The exceptions that mean something to the engine. Any other fails the attempt."""


class BadRow(Exception):
    """Raised by a function to blame a row, which `on_bad_record` then deals with."""


class Outage(Exception):
    """Raised while a server is away. The job waits, and spends no attempt."""


class Fenced(Exception):
    """Raised by a writer whose name has been opened again."""


class JobError(Exception):
    """A job has failed. `status` is what the command would exit with."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status
