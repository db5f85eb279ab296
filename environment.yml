name: grenander
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - hypothesis
  - ipykernel
  - nbclient
  - openpyxl
  - pytest
  - pytest-xdist
  - simpleitk
  - pip
  # conda-forge's JAX is too old, so pip brings it, NumPyro, and the libraries built to match them.
  - pip:
      - jax>=0.12
      - numpyro>=0.23
      - --editable .[nifti]
