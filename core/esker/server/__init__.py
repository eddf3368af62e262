"""`esker serve`: the HTTP APIs, and the supervised worker behind them."""
