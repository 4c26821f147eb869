"""The operator's pages. They show what the operator's routes return, and act through them."""
