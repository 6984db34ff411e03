"""The TensorFlow form of each StableHLO op. Importing this package registers them."""

from tfrewrite.passes.stablehlo.rules import control, elementwise, indexed, layout, orders, products, reductions

__all__ = ["control", "elementwise", "indexed", "layout", "orders", "products", "reductions"]
