"""What Django's admin needs, as the example project has it."""

from example_project.example import settings as example

MIDDLEWARE = example.MIDDLEWARE
STATIC_URL = example.STATIC_URL
TEMPLATES = example.TEMPLATES
