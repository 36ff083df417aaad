"""One module per place that metadata comes from."""
