"""Scores and experiments."""

# ruff: noqa: DJ001 (Mastra decides which columns are nullable)

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from django_retention.contrib.mastra.fields import JsonField
from django_retention.contrib.mastra.models.base import MastraModel
from django_retention.contrib.mastra.timestamps import (
    MirroredTimestamp,
    Timestamp,
)


class Score(MastraModel):
    listed = ("id", "scorer_id", "score", "created_at")

    id = models.TextField(primary_key=True)
    scorer_id = models.TextField(db_column="scorerId")
    trace_id = models.TextField(db_column="traceId", null=True)
    span_id = models.TextField(db_column="spanId", null=True)
    run_id = models.TextField(db_column="runId")
    scorer = JsonField(default=dict)
    preprocess_step_result = JsonField(db_column="preprocessStepResult", null=True)
    extract_step_result = JsonField(db_column="extractStepResult", null=True)
    analyze_step_result = JsonField(db_column="analyzeStepResult", null=True)
    score = models.FloatField(default=0)
    reason = models.TextField(null=True)
    metadata = JsonField(null=True)
    preprocess_prompt = models.TextField(db_column="preprocessPrompt", null=True)
    extract_prompt = models.TextField(db_column="extractPrompt", null=True)
    generate_score_prompt = models.TextField(db_column="generateScorePrompt", null=True)
    generate_reason_prompt = models.TextField(db_column="generateReasonPrompt", null=True)
    analyze_prompt = models.TextField(db_column="analyzePrompt", null=True)
    reason_prompt = models.TextField(db_column="reasonPrompt", null=True)
    input = JsonField(default=dict)
    output = JsonField(default=dict)
    additional_context = JsonField(db_column="additionalContext", null=True)
    request_context = JsonField(db_column="requestContext", null=True)
    entity_type = models.TextField(db_column="entityType", null=True)
    entity = JsonField(null=True)
    entity_id = models.TextField(db_column="entityId", null=True)
    source = models.TextField()
    resource_id = models.TextField(db_column="resourceId", null=True)
    thread_id = models.TextField(db_column="threadId", null=True)
    organization_id = models.TextField(db_column="organizationId", null=True)
    project_id = models.TextField(db_column="projectId", null=True)
    batch_id = models.TextField(db_column="batchId", null=True)
    dataset_id = models.TextField(db_column="datasetId", null=True)
    dataset_item_id = models.TextField(db_column="datasetItemId", null=True)
    created_at = MirroredTimestamp(db_column="createdAt", default=timezone.now)
    updated_at = MirroredTimestamp(db_column="updatedAt", default=timezone.now)

    class Meta(MastraModel.Meta):
        db_table = "mastra_scorers"
        verbose_name = _("score")
        verbose_name_plural = _("scores")


class Experiment(MastraModel):
    listed = ("id", "name", "status", "completed_at")

    id = models.TextField(primary_key=True)
    name = models.TextField(null=True)
    description = models.TextField(null=True)
    metadata = JsonField(null=True)
    provenance = JsonField(null=True)
    runner_attestation = JsonField(db_column="runnerAttestation", null=True)
    experiment_set_id = models.TextField(db_column="experimentSetId", null=True)
    comparison_id = models.TextField(db_column="comparisonId", null=True)
    variant_id = models.TextField(db_column="variantId", null=True)
    trial_index = models.IntegerField(db_column="trialIndex", null=True)
    dataset_id = models.TextField(db_column="datasetId", null=True)
    dataset_version = models.IntegerField(db_column="datasetVersion", null=True)
    target_type = models.TextField(db_column="targetType", null=True)
    target_id = models.TextField(db_column="targetId", null=True)
    scorer_ids = JsonField(db_column="scorerIds", null=True)
    status = models.TextField()
    total_items = models.IntegerField(db_column="totalItems", default=0)
    succeeded_count = models.IntegerField(db_column="succeededCount", default=0)
    failed_count = models.IntegerField(db_column="failedCount", default=0)
    skipped_count = models.IntegerField(db_column="skippedCount", default=0)
    started_at = Timestamp(db_column="startedAt", null=True)
    completed_at = Timestamp(db_column="completedAt", null=True)
    agent_version = models.TextField(db_column="agentVersion", null=True)
    organization_id = models.TextField(db_column="organizationId", null=True)
    project_id = models.TextField(db_column="projectId", null=True)
    created_at = MirroredTimestamp(db_column="createdAt", default=timezone.now)
    updated_at = MirroredTimestamp(db_column="updatedAt", default=timezone.now)

    class Meta(MastraModel.Meta):
        db_table = "mastra_experiments"
        verbose_name = _("experiment")
        verbose_name_plural = _("experiments")


class ExperimentResult(MastraModel):
    listed = ("id", "experiment_id", "item_id", "completed_at")

    id = models.TextField(primary_key=True)
    experiment = models.ForeignKey(
        Experiment,
        models.CASCADE,
        db_column="experimentId",
        db_constraint=False,
        related_name="results",
    )
    item_id = models.TextField(db_column="itemId")
    item_dataset_version = models.IntegerField(db_column="itemDatasetVersion", null=True)
    input = JsonField(default=dict)
    output = JsonField(null=True)
    ground_truth = JsonField(db_column="groundTruth", null=True)
    metadata = JsonField(null=True)
    error = JsonField(null=True)
    started_at = Timestamp(db_column="startedAt", default=timezone.now)
    completed_at = Timestamp(db_column="completedAt", default=timezone.now)
    retry_count = models.IntegerField(db_column="retryCount", default=0)
    attempt = models.IntegerField(null=True)
    trace_id = models.TextField(db_column="traceId", null=True)
    status = models.TextField(null=True)
    tags = JsonField(null=True)
    comment = models.TextField(null=True)
    tool_mock_report = JsonField(db_column="toolMockReport", null=True)
    organization_id = models.TextField(db_column="organizationId", null=True)
    project_id = models.TextField(db_column="projectId", null=True)
    created_at = MirroredTimestamp(db_column="createdAt", default=timezone.now)

    class Meta(MastraModel.Meta):
        db_table = "mastra_experiment_results"
        verbose_name = _("experiment result")
        verbose_name_plural = _("experiment results")
