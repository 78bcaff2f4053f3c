"""Reading and writing the user's own files. A format is one `reader.Reader`, and every output an `outputs.Output`."""
