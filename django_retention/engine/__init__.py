"""Carries out a call.

`planning` turns policies into `TableRunner`s, and refuses what it can before anything is written.
`scheduler` deals them to threads and gives each its turns. In a turn, a `BatchLoop` asks the
table's pruner for batch after batch, within the `limits`. `hooks` let others watch and stop tables.
"""
