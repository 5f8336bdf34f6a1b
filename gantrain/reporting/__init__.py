"""Showing how a run is going: advice, tables, charts and the HTML report."""
