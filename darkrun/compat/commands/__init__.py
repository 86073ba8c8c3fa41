"""The ``darknet`` command. A subcommand that runs a network is a function of a ``Run``."""
