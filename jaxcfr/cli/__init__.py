"""The command line. JAX is imported only inside the commands that need it."""
