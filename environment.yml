name: grenander
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.12,<3.14
  - arviz>=1.3,<2
  - h5netcdf
  - h5py
  - jax>=0.10.2,<0.13
  - jinja2>=3.1
  - matplotlib-base>=3.9
  - numpy>=2.0
  - numpyro>=0.21,<0.23
  - pandas>=2.2
  - scikit-learn>=1.6
  - scipy>=1.14
  - shapely>=2.0
  - threadpoolctl>=3.5
  - tifffile>=2024.8
  - tqdm>=4.66
  - xarray>=2025.1
  - hypothesis>=6.100
  - pytest>=8
  - pytest-xdist>=3.6
  - pip
