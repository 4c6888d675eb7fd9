"""The HTTP server of a subscriber: predictions, Prometheus metrics and the dashboard."""
