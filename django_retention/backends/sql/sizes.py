"""About how many bytes a field's value takes once it is loaded, as an expression."""

from typing import Any

from django.db import models

NARROW = (
    models.BooleanField,
    models.DateField,
    models.DecimalField,
    models.DurationField,
    models.FloatField,
    models.ForeignKey,
    models.IntegerField,
    models.TimeField,
    models.UUIDField,
)
LONGEST_NARROW_TEXT = 1000
PARSED_JSON_FACTOR = 5  # Python's objects, to the text that they come from


class ByteLength(models.Func):
    function = "LENGTH"
    output_field = models.BigIntegerField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        return self.as_sql(
            compiler, connection, template="octet_length(%(expressions)s::text)::int8"
        )


def is_wide(field: Any) -> bool:
    if isinstance(field, models.CharField | models.FileField | models.GenericIPAddressField):
        return not field.max_length or field.max_length > LONGEST_NARROW_TEXT
    return not isinstance(field, NARROW)


def size_of(field: Any) -> Any:
    is_text = isinstance(field, models.TextField | models.CharField | models.BinaryField)
    return ByteLength(field.name) * (1 if is_text else PARSED_JSON_FACTOR)
