"""The dashboard's routes, one module for each page or tab."""
