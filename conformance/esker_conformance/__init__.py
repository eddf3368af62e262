"""What every backend must pass: `esker conformance`, or `pytest --pyargs esker_conformance`."""
