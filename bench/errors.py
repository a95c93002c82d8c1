"""Bad input, as opposed to a bug. Importing `decoder` for its own such type would slow every command's start."""

import sys


class InputError(ValueError):
    """Something that the user gave can't be used. The message names the cause, and is shown with no traceback."""


def is_bad_input(error: BaseException) -> bool:
    decoder = sys.modules.get("decoder")
    return isinstance(error, InputError) or (decoder is not None and isinstance(error, decoder.InputError))
