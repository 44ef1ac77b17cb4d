format: jb-book
root: book/index
parts:
  - caption: I. Forecasts
    chapters:
      - file: notebooks/forecast_loss
      - file: notebooks/aligned_losses
      - file: notebooks/parametric_policies
      - file: notebooks/through_the_optimiser
      - file: notebooks/overfitting
      - file: notebooks/tutorial
      - file: notebooks/build
      - file: notebooks/exercises
      - file: notebooks/weekend_problem
      - file: notebooks/interview
  - caption: II. Optimisers as layers
    chapters:
      - file: notebooks/derivative
      - file: notebooks/realistic_layer
      - file: notebooks/when_it_pays
      - file: notebooks/neural_forecast
      - file: notebooks/cross_section
  - caption: III. Risk
    chapters:
      - file: notebooks/diversification
      - file: notebooks/bayes
      - file: notebooks/cholesky_walk
      - file: notebooks/posterior_weights
      - file: notebooks/second_look
      - file: notebooks/better_models
      - file: notebooks/bayesian_filter
      - file: notebooks/walk_forward
      - file: notebooks/learned_risk
  - caption: IV. Putting it together
    chapters:
      - file: notebooks/capstone
      - file: book/projects
      - file: book/own_data
      - file: book/recipes
  - caption: Reference
    chapters:
      - file: book/running
      - file: book/instructors
      - file: book/second_looks
      - file: book/map
      - file: book/notation
      - file: book/glossary
      - file: book/api
      - file: book/speed
      - file: book/bibliography
