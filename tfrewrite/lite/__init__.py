"""The converted model: its IR, the passes that edit it, and the quantizer."""
