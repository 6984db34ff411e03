"""Ops whose every result depends on one element of each operand."""

from tfrewrite.ir import traits

UNARY = (
    *("Identity", "StopGradient", "Cast", "Neg", "Abs", "Sign", "Square", "Sqrt", "Rsqrt", "Reciprocal", "Exp"),
    *("Expm1", "Log", "Log1p", "Sin", "Cos", "Tanh", "Sigmoid", "Erf", "Relu", "Relu6", "LeakyRelu", "Elu", "Selu"),
    *("Softplus", "Softsign", "Floor", "Ceil", "Round", "LogicalNot", "ZerosLike"),
)
BINARY = (
    *("Add", "AddV2", "Sub", "Mul", "RealDiv", "FloorDiv", "FloorMod", "Pow", "Maximum", "Minimum"),
    *("SquaredDifference", "LogicalAnd", "LogicalOr", "SelectV2", *traits.COMPARISONS),
)
"""These broadcast their operands."""
