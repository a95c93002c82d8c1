class InputError(ValueError):
    """An argument, a file or a device can't be used. The message names the cause. Any other ValueError is a bug."""
