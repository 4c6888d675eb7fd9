"""The event-time join of samples with labels that arrive late."""
