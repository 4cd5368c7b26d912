"""Data Shapley values for nearest-neighbour recommenders."""
