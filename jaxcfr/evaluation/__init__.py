"""Measure policies: on the host in float64, or as pure functions in `jaxcfr.pure`."""
