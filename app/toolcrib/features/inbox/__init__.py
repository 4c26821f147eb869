"""Messages between agents and the operator."""
