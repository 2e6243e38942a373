"""`jaxcfr nash`."""


def nash() -> None:
    raise NotImplementedError
