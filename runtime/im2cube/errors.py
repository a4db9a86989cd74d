"""The errors that a user can cause."""


class Error(Exception):
    """Base of every error that a user can cause. Its text is short and names the cause."""


class ModelError(Error):
    """The model cannot be read, is broken, or needs something unsupported."""


class InputError(Error):
    """An input, option or argument is not what was expected."""


class DeviceError(Error):
    """The device is missing, or it refused or failed."""


class NoCompilerError(DeviceError):
    """A card needs kernels that were not built, and nothing here can build them."""


class HostFallbackWarning(UserWarning):
    """Some steps have no device kernel and run in NumPy."""


class ReplanWarning(UserWarning):
    """What a compiled folder holds does not fit, so that work is done again."""
