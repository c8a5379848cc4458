# Python from conda-forge, and flowkit's requirements from PyPI. Run in the checkout:
#   micromamba create -f environment.yml
name: flowkit
channels: [conda-forge]
dependencies:
  - python=3.14
  - pip
  - pip: [".[onnx,lab,cluster]"]
