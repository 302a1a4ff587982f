"""Partial observability: filters, belief MDPs and solvers with bounds."""
