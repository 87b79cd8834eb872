"""A stored run: its folder, its log, and the state that the events add up to."""
