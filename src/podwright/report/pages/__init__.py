"""Results as pages: one HTML file with charts, and the main table as CSV."""
