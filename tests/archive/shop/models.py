"""Tests give this app its migrations, and the models that follow from them."""
