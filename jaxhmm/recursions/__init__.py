"""The recursions. They know arrays only: no model, no emission family."""
