"""NumPyro keeps its effect handlers on one global stack, so only one thread may run a model.

Compiled code does not run it: the lock is held only while JAX traces.
"""

import threading

MODEL_LOCK = threading.RLock()
