"""The package's exceptions."""


class Error(RuntimeError):
    """Kiln refused or failed to do something. The message names the cause."""

    __module__ = "kiln"


class CompileError(Error):
    """A build failed. The message has its first error, and `log` all that the compiler printed."""

    __module__ = "kiln"

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class GpuFault(Error):
    """A kernel did something illegal, and the GPU is lost to this process.

    Kernels run in the background, so a later call raises this, and so does every one after that.
    """

    __module__ = "kiln"
