"""The run spec, used by validation, the API docs, the form, the client and the worker."""
