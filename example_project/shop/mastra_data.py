"""What the shop's Mastra agent has gathered. No Mastra runs here, so Django writes it."""

from django.core.management import call_command

from django_retention.contrib.mastra.models import (
    Experiment,
    ExperimentResult,
    Message,
    Span,
    Thread,
)
from shop.sample_data import moments

MODELS = [Message, Thread, Span, Experiment, ExperimentResult]
THREADS = 2_000
MESSAGES_PER_THREAD = 10
SPANS = 10_000
EXPERIMENTS = 200
RESULTS_PER_EXPERIMENT = 20


def fill():
    call_command("create_mastra_tables", verbosity=0)
    for model in MODELS:
        model.objects.all().delete()

    threads = Thread.objects.bulk_create(
        Thread(id=f"thread-{number}", title="Where is my order?", created_at=moment)
        for number, moment in enumerate(moments(THREADS, days=180))
    )
    Message.objects.bulk_create(
        Message(
            id=f"{thread.id}-{number}",
            thread_id=thread.id,
            role="assistant" if number % 2 else "user",
            created_at=thread.created_at,
        )
        for thread in threads
        for number in range(MESSAGES_PER_THREAD)
    )
    Span.objects.bulk_create(
        Span(trace_id=f"trace-{number}", span_id="root", name="agent run", started_at=moment)
        for number, moment in enumerate(moments(SPANS, days=30))
    )
    experiments = Experiment.objects.bulk_create(
        Experiment(id=f"experiment-{number}", status="completed", completed_at=moment)
        for number, moment in enumerate(moments(EXPERIMENTS, days=180))
    )
    ExperimentResult.objects.bulk_create(
        ExperimentResult(id=f"{experiment.id}-{number}", experiment=experiment)
        for experiment in experiments
        for number in range(RESULTS_PER_EXPERIMENT)
    )
