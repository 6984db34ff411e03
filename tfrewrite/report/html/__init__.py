"""The report as one web page, which loads nothing."""
