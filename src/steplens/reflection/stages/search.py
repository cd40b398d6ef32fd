"""The stage that searches while the policy is steered. Only it depends on the search's code."""

from steplens.config.guidance import StepLimits
from steplens.config.models import PolicySpec, Sampling, ScorerSpec
from steplens.core.storage import write_traces
from steplens.errors import NotEstimable
from steplens.reflection.stages.steer import SteeringSpec, steering_vector
from steplens.runner.job import Job
from steplens.runner.sampling import Selection, sampling_cost
from steplens.runner.stage import Stage
from steplens.selection.stages.search import write_searched


@Stage(id="steering.search", version=1, gpu=True, engine=True, minutes=12 * 60, cost=sampling_cost)
def search_steered(
    job: Job,
    *,
    push: SteeringSpec,
    selection: Selection,
    prm: ScorerSpec,
    candidates: int,
    limits: StepLimits,
    policy: PolicySpec,
    sampling: Sampling,
    max_tokens: int,
    seed: int,
    beam: int = 1,
) -> None:
    """Guided search while the policy is steered."""
    try:
        vector = steering_vector(push, policy, seed)
    except NotEstimable as reason:
        write_traces(job.output, [], job.provenance | {"note": str(reason)})
        return
    write_searched(
        job, selection, prm, candidates, limits, policy, sampling, max_tokens, seed, beam, vector
    )
