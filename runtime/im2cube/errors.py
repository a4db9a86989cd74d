"""The errors that a user can cause."""

_LINE_BREAKS = {ord(each): ascii(each)[1:-1] for each in "\n\r\v\f\x85\u2028\u2029"}


class Error(Exception):
    """Base of every error that a user can cause. Its text is short and names the cause."""


class _AboutUsersText(Error):
    """Each argument is one line, whatever the names and paths in it hold."""

    def __str__(self) -> str:
        return "\n".join(str(line).translate(_LINE_BREAKS) for line in self.args)


class ModelError(_AboutUsersText):
    """The model cannot be read, is broken, or needs something unsupported."""


class InputError(_AboutUsersText):
    """An input, option or argument is not what was expected."""


class DeviceError(Error):
    """The device is missing, or it refused or failed."""


class NoCompilerError(DeviceError):
    """A card needs kernels that were not built, and nothing here can build them."""


class CardFault(DeviceError):
    """A card did not run a plan as the simulator does, or its compiler refused the kernels."""


class CardBusyError(DeviceError):
    """A mixed kernel could not get its turn at a card."""


class DisagreementError(DeviceError):
    """A device's answer is not `cpu`'s, and no widening mends it."""


class WidenedWarning(UserWarning):
    """Some steps run in fp32, since the session's precision would have given a wrong answer."""


class SteppedDownWarning(UserWarning):
    """A card runs a plainer and slower form of the plan, since it cannot run the usual one."""


class HostFallbackWarning(UserWarning):
    """Some steps have no device kernel and run on the host."""


class ReplanWarning(UserWarning):
    """What a compiled folder holds does not fit, so that work is done again."""
