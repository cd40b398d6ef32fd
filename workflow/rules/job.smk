rule _job:
    """No target: what the rules of jobs inherit. All of it follows from a job's stage and call."""
    log:
        "<logs>/job.log",
    priority: jobs.priority
    conda:
        jobs.environment()
    threads: jobs.threads
    resources:
        **jobs.resources(),
    shell:
        jobs.command


use rule _job as _sampling_job with:
    conda:
        jobs.environment(samples=True)
