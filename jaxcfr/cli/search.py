"""`jaxcfr search`."""


def search() -> None:
    raise NotImplementedError
