"""Lowers TensorList and Optional values to plain tensors."""
