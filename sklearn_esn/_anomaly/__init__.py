"""Anomaly detection in streams: `StreamAnomalyDetector` and its online scorer."""
