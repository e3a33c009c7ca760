"""The work behind the ``mmext`` command. These modules import plugins when they are used."""
