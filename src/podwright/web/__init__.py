"""The web page: a form for each question, over the public API."""
