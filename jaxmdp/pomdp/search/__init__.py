"""The point-based search behind `jm.pomdp.solve`, for one model, in NumPy."""
