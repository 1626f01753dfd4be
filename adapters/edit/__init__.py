"""An edit as the nodes see it: its state, its tasks, its reconstructions and its loop."""
