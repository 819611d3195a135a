"""A reference model of which rows survive, compared with the package on real servers.

A feature extends it in four places: its setting in world.py, what it means in rules.py (or what it
refuses in reach.py), its odds in generate.py or elaborate.py, and its spelling in site.py.
"""
