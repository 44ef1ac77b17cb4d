# pyproject.toml is the one list of dependencies. Conda supplies Python and the
# CPU build of torch, which is 3 GB smaller than the one pip would choose.
name: e2e
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu
  - pip
  - pip:
      - -c constraints.txt
      - -e .
