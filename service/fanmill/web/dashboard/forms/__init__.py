"""Converting between what people type and the API's values."""
