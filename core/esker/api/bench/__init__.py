"""What `esker bench` measures, reports and compares."""
