"""`fanmill import`: upload a CSV or JSON Lines file of rewards to a running service.

`command.py` has the flags. `columns.py` and `reader.py` turn the file into rewards, `sender.py`
uploads them, and `tally.py` sums up the answers.
"""
