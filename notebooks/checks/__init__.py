"""The checks behind the exercises: one module for each notebook, named after it."""
