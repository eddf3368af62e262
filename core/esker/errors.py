"""The errors that esker raises on purpose. Each message is one line: the cause, then the remedy."""

__all__ = ["DeviceError", "EskerError", "MemoryBudgetError", "ModelFileError", "UnavailableError"]


class EskerError(Exception):
    """Something the user can put right."""


class ModelFileError(EskerError):
    """A model file is damaged, foreign or uses something esker does not know."""


class UnavailableError(EskerError):
    """A backend or device cannot run here."""


class MemoryBudgetError(EskerError):
    """The work does not fit in the memory allowed."""


class DeviceError(EskerError):
    """A device failed or stalled. The engine that used it must be closed."""


class ContextLengthError(EskerError):
    """A prompt is longer than the context."""

    def __init__(self, tokens: int, context: int) -> None:
        super().__init__(tokens, context)
        self.tokens, self.context = tokens, context

    def __str__(self) -> str:
        return (
            f"The prompt has {self.tokens} tokens, but the context holds {self.context}."
            " Shorten it, or raise --context."
        )
