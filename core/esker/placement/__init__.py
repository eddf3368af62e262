"""The planner: from a model, a machine and the user's wishes to a plan."""
