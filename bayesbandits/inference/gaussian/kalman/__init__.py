"""A Kalman filter, for networks."""
