# A slowdown that takes no GPU and little to download.
name: jsonschema-slowdown
description: Following a $ref is slower in jsonschema 4 than in 3
device: cpu

snippet: |
  import time

  import jsonschema

  schema = {"definitions": {"n": {"type": "integer"}}, "items": {"$ref": "#/definitions/n"}}
  validator = jsonschema.Draft7Validator(schema)
  for _ in range(9):
      start = time.perf_counter()
      validator.validate(list(range(500)))
      print(f"validated in {1000 * (time.perf_counter() - start):.2f} ms")

metrics:
  validate_ms: 'validated in (\S+) ms'

failure:
  metric: {name: validate_ms, above: 1.5x, of: {packages.jsonschema: 3.2.0}}

matrix:
  python: "3.11"
  packages:
    jsonschema: [3.2.0, 4.23.0]

expect:
  - {verdict: passed}
  - {packages.jsonschema: 4.23.0, verdict: reproduced}
