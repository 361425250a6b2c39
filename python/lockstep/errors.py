"""An exception for each kind of failure. Each is also the built-in exception that fits it."""


class Error(Exception):
    """A failure that Lockstep reports."""


class InvalidArgumentError(Error, ValueError):
    """A wrong argument, flag or row."""


class DeadlineExceededError(Error, TimeoutError):
    """A wait ran out of time."""


class NotFoundError(Error, FileNotFoundError):
    """A file, folder or model does not exist."""


class PermissionDeniedError(Error, PermissionError):
    """A file or a server refuses this user."""


class ResourceExhaustedError(Error, RuntimeError):
    """Memory, disk or a quota ran out."""


class FailedPreconditionError(Error, RuntimeError):
    """The call is right, but what it finds does not allow it."""


class UnimplementedError(Error, NotImplementedError):
    """A feature or a format that this version lacks."""


class InternalError(Error, RuntimeError):
    """A fault of Lockstep or of a library below it, or a process that was killed."""


class UnavailableError(Error, ConnectionError):
    """A server or another rank cannot be reached now."""


class DataLossError(Error, OSError):
    """Stored bytes are damaged or cut short."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or a signal stopped a command. The message names any checkpoint that it saved."""


# By the numbers of absl::StatusCode.
_BY_CODE: dict[int, type[BaseException]] = {
    1: Interrupted,
    3: InvalidArgumentError,
    4: DeadlineExceededError,
    5: NotFoundError,
    7: PermissionDeniedError,
    8: ResourceExhaustedError,
    9: FailedPreconditionError,
    12: UnimplementedError,
    14: UnavailableError,
    15: DataLossError,
}

# The C++ names in the library's advice.
_IN_PYTHON = {
    "StepScope": "lockstep.step()",
    "NoGradScope": "lockstep.no_grad()",
    "SetTraining(false)": "eval()",
    "Sum it or take its Mean": "take its sum() or mean()",
    "call set_requires_grad": "call requires_grad_()",
    "use Cast": "use to()",
    "Cast to a float": "call float()",
    "use Gradients": "use autograd.grad()",
    "Backward": "backward()",
    "Detach": "detach()",
    "Parallelize": "parallelize()",
    "SaveWeights": "save_weights()",
    "with Where": "with lockstep.where()",
}


def _from_code(code: int, message: str) -> BaseException:
    return _BY_CODE.get(code, InternalError)(message)


def _from_library(code: int, message: str) -> BaseException:
    """The extension module calls this."""
    for name, here in _IN_PYTHON.items():
        message = message.replace(f" {name}", f" {here}")
    return _from_code(code, message)
