"""Changes to a converted model, for what the converter would undo or cannot do."""
