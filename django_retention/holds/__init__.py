"""Legal holds: what one means, whether it can be saved, and how it reaches each batch."""
