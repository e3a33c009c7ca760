"""Python runs this in each process that a shared test starts.

Such a process is short, and a fifth of it would go on scanning the toolboxes' imports for garbage.
"""

import gc

gc.disable()
