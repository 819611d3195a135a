"""A reference model of which rows survive, compared with the package on real servers.

A feature extends it in four places: its setting in world.py, what it means in rules.py (or what it
refuses in reach.py), how often it occurs in generate.py, and how it is spelt in site.py.
"""
