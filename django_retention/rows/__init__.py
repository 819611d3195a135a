"""Row batches, written once for every database that provides a `Store`.

A `Finder` gives the next due rows, a `RowAction` does one batch's work on them, and `RowPruner`
joins the two and recovers from batches that were undone.
"""
