"""The Bayesian filter behind `forecast_covariance`."""
