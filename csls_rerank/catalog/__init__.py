"""Which vectors an index holds, and where their floats come from."""
