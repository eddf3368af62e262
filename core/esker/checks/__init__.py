"""Runs conformance cases in child processes, and reports on them. The cases are a plugin."""
