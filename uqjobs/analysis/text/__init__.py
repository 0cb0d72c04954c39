"""The report's sentences, and the documents that hold them."""
