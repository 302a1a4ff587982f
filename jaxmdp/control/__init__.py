"""Continuous states: discretisation, fitted iteration and optimal control."""
