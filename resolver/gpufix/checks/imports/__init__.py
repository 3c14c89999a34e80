"""The one import check: what fails to import in a child process, and which package is at fault."""
