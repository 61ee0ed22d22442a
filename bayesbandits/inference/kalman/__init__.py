"""An extended Kalman filter, for networks."""
