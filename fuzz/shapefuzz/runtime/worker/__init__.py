"""The worker process. It loads and runs models, and judges nothing.

`--python` starts it in other environments, so it imports only the standard library, NumPy and its runtime, uses
relative imports, and keeps to what Python 3.9 understands.
"""
