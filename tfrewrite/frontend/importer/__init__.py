"""Between a model's protos and a module: applies a GraphImportConfig, and writes the result back."""
