"""One self-contained page, drawn from results.json alone."""
