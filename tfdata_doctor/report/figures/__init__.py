"""The figures of the HTML report. Each is an SVG string that the report's stylesheet colours."""
