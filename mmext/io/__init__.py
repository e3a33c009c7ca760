"""Checkpoints, downloads, and locked and whole writes."""
