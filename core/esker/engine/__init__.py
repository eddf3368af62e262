"""Stages, the passes that run their Programs, and the scheduler."""
