"""Reading the tables that users save: their columns, and the numbers in them."""
