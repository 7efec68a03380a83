"""One worker, which keeps its checkpoints and journal in a state folder."""
