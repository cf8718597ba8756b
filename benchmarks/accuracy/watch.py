"""Runs inside gdb: appends the name of each watched function that the program enters to a log."""

import json
import os

import gdb

LOG = os.environ["OPFINDER_ACCURACY_LOG"]


class Watch(gdb.Breakpoint):
    def stop(self):
        with open(LOG, "a") as log:
            log.write(f"{self.function}\n")
        return False


gdb.execute("set breakpoint always-inserted on")
gdb.execute("run")  # until the program has loaded torch and stops itself
with open(f"{LOG}.addresses") as file:
    for address, name in json.load(file).items():
        Watch(f"*{address}", internal=True).function = name
gdb.execute("continue")
