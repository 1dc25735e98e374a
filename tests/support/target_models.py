"""Models for the tests of targets other than ONNX Runtime's CPU provider."""

AGREEING = """
g (float[batch, 3] x) => (float[batch, 2] y) <float[3, 2] weights = {0.5, -0.2, 0.1, 0.3, 0.8, -0.6}> {
  [project] projected = MatMul (x, weights)
  [squash] y = Tanh (projected)
}"""
BAKED = """
g (float[batch, 4] x) => (float[2, 2] y) <int64[2] target = {2, 2}> {
  [before] positive = Abs (x)
  [fold] folded = Reshape (positive, target)
  [after] y = Neg (folded)
}"""
# OpenVINO computes int64 in 32 bits, so the product overflows there and nowhere else.
WIDE_INTEGERS = """
g (int64[length] x) => (int64[length] y) <int64 factor = {4294967296}> {
  [before] positive = Abs (x)
  [widen] wide = Mul (positive, factor)
  [after] y = Neg (wide)
}"""
# OpenVINO has no Det.
DETERMINANT = """
g (float[batch, 2, 2] x) => (float[batch] y) {
  [determinant] area = Det (x)
  [squash] y = Tanh (area)
}"""
