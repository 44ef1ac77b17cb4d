"""The models behind ``fit_covariance``: log densities, their gradients, and the sampler."""
