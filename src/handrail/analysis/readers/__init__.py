"""Reads a recorded run as a transcript, whichever agent wrote it."""
