name: numpy-float
description: NumPy dropped its alias for float
device: cpu

snippet: |
  import numpy

  print(numpy.float(1))

failure:
  exception: AttributeError
  text: has no attribute 'float'

matrix:
  packages:
    numpy: [1.23.5, 1.24.0]

expect:
  - {verdict: passed}
  - {packages.numpy: ">=1.24", verdict: reproduced}
