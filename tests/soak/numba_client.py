"""A client of the soak that goes through an adapter: `kiln run -- python numba_client.py SEED`.

Each function reads a global of another module, which Numba's own key would not see change.
"""

import os
import random
import sys
import types

import numba

settings = sys.modules["settings"] = types.ModuleType("settings")
chosen = random.Random(int(sys.argv[1]))
for _ in range(100):
    number, settings.V = int(chosen.expovariate(0.7)), chosen.randrange(2)
    scope = {"settings": settings, "__name__": "kernels"}
    exec(f"def f():\n    return {number} * 10 + settings.V", scope)
    if (value := numba.njit(scope["f"])()) != number * 10 + settings.V:
        sys.exit(f"function {number} with V={settings.V} gave {value}")
    print("adapted", flush=True)
# Numba never frees a function.
os.execv(sys.executable, [sys.executable, sys.argv[0], str(chosen.getrandbits(31))])
