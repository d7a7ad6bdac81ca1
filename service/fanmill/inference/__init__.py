"""What settled outcomes prove, however often one looks."""
