"""Requirements, from arguments and files, as a Request."""
