"""From a model's protos to a module, as a GraphImportConfig asks."""
