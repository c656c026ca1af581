name: legacy-version
description: packaging dropped LegacyVersion
device: cpu

snippet: |
  from packaging.version import LegacyVersion

  print(LegacyVersion("nightly"))

failure:
  exception: ImportError
  text: LegacyVersion

matrix:
  packages:
    packaging: [21.3, 22.0]

expect:
  - {verdict: passed}
  - {packages.packaging: ">=22", verdict: reproduced}
