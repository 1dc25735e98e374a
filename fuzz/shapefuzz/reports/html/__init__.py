"""The HTML report: one page that needs no script and makes no request."""
