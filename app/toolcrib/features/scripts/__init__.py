"""Scripts: many calls in one turn, under the same rules."""
