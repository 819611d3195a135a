"""Turns policies into jobs. Whatever can be refused is refused here, before any delete."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext as _

from django_retention.backends import backend_for
from django_retention.backends.base import Backend, Pruner
from django_retention.backends.pinning import target_of
from django_retention.backends.rehearsal import Rehearsal
from django_retention.config.faults import Code, Faults, Refusal
from django_retention.config.policies import Policy
from django_retention.engine.job import Job
from django_retention.engine.patience import patiently
from django_retention.engine.run import Run
from django_retention.plan.plans import (
    Plan,
    in_pruning_order,
)
from django_retention.plan.relations import build_graph
from django_retention.plan.schedule import is_available
from django_retention.reasons import Reason


@contextmanager
def planned(run: Run, policies: Sequence[Policy], faults: Faults) -> Iterator[None]:
    """Fills `run.jobs`, in pruning order. A table that cannot be reached is a failed job."""
    planner = Planner(run, faults)
    jobs = planner.static_jobs(policies)
    faults.raise_if_any()
    if not (run.options.enabled or run.options.dry_run):
        for job in jobs:
            job.reason = Reason.DISABLED
        run.jobs = jobs
        yield
        return
    plans = {plan: job for job in jobs if (plan := planner.plan(job))}
    ordered = in_pruning_order(list(plans))
    with closing(Rehearsal(ordered)) if run.options.dry_run else nullcontext() as rehearsal:
        for plan in ordered:
            planner.open(plans[plan], plan, rehearsal)
        faults.raise_if_any()
        in_order = (plans[plan] for plan in ordered)
        run.jobs = [
            next(in_order) if job in plans.values() else job
            for job in jobs
            if job.reason or job in plans.values()
        ]
        for name in dict.fromkeys(job.policy.name for job in jobs):
            if all(job.policy.name != name for job in run.jobs):
                run.notices.append(_("%s was passed over: its database has no such table.") % name)
        yield


def open_pruner(run: Run, plan: Plan, rehearsal: Rehearsal | None = None) -> Pruner:
    """A verified pruner on this thread's connection."""
    backend = backend_for(plan.alias)
    pruner = backend.pruner(plan, rehearsal)
    pruner.full_batches = run.options.max_batches is not None
    patiently(lambda: run.attach_keepers(pruner, backend, run.id), run.cancel)
    patiently(pruner.verify, run.cancel)
    return pruner


class Planner:
    def __init__(self, run: Run, faults: Faults) -> None:
        self.run = run
        self.faults = faults

    def static_jobs(self, policies: Sequence[Policy]) -> list[Job]:
        jobs = []
        for policy in policies:
            with self.faults.at(policy.path):
                cutoff = self.run.schedule.host_time - policy.max_age
                graph = build_graph(policy)
                jobs.append(
                    Job(policy=policy, alias=policy.alias, graph=graph, planned_cutoff=cutoff)
                )
        return jobs

    def plan(self, job: Job) -> Plan | None:
        with self._for(job) as backend:
            if backend:
                return patiently(lambda: self._plan(job, backend), self.run.cancel)
        return None

    def open(self, job: Job, plan: Plan, rehearsal: Rehearsal | None) -> None:
        with self._for(job) as backend:
            if backend:
                job.pruner = open_pruner(self.run, plan, rehearsal)

    def _plan(self, job: Job, backend: Backend) -> Plan | None:
        policy = job.policy
        if not self.run.options.dry_run:
            backend.check_can_commit()
        target = job.target = target_of(job.alias)
        if not is_available(policy.declaration, backend):
            return None
        job.planned_cutoff = self.run.schedule.now(target, backend) - policy.max_age
        plan = self.run.schedule.plan(policy, target, backend)
        job.graph = plan.graph
        return plan

    @contextmanager
    def _for(self, job: Job) -> Iterator[Backend | None]:
        backend = None
        with self.faults.at(job.policy.path):
            backend = backend_for(job.alias)
        with self.run.failing(job):
            try:
                yield backend
            except Refusal as refusal:
                self.faults.add(job.policy.path, refusal)
            except ImproperlyConfigured as error:
                hint = _("Correct the database or remove the policy.")
                self.faults.add(job.policy.path, Refusal(Code.TABLE, str(error), hint))
