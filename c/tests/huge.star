def huge(comm, data):
    """Asks for a terabyte in one call of a built-in."""
    text = "a" * 1000000
    text.replace("a", text)

algorithm(huge, implements = "allreduce")
