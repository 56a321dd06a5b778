"""Prints model counts and resident megabytes along a run of `ode.sweep`: resident.py MODELS."""

import json
import sys

from measure import resident_kb
from ode_cases import sweep

models = int(sys.argv[1])
counts = sorted({round(models ** (step / 40)) for step in range(41)})
megabytes = []
for count in range(1, models + 1):
    sweep(count).run()
    if count in counts:
        megabytes.append(resident_kb() / 1024)
print(json.dumps([counts, megabytes]))
