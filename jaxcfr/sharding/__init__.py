"""One game on several devices. Each runs the whole solver on a part of it."""
